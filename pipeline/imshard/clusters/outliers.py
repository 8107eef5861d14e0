"""The most unusual images, each with a reason in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.snapshot.folds import Leaders
from imshard.snapshot.graph import Graph, read_graph
from imshard.snapshot.state import Places, State
from imshard.store.parts import OUTLIERS

FAULTS = {"emptiness": "nearly empty", "darkness": "very dark", "glare": "blown out", "blur": "blurred"}
_FAULT, _RARE = 0.7, 0.35
"""A quality measure is a reason if it is at least the first, and above the collection's median by the second."""
_MEASURES = ("width", "height", *FAULTS)
_SAMPLE = 1 << 20
"""What is typical is judged from at most about so many scores."""


def outlier_table(state: State, count: int) -> pa.Table:
    """`id path score reason`, most unusual first. A score of 0 is typical, and each 1 is a robust deviation more."""
    if count < 1:
        raise UsageError(f"The number of outliers must be at least 1, not {count}.")
    top, sample, step = Leaders(count, "lowness"), [], state.manifest.indexed // _SAMPLE + 1
    for places, raw in _raw_scores(state):
        top.add(pa.table({"place": places, "lowness": -raw}))
        sample.append(raw[::step].copy())
    raw, places = np.concatenate(sample), top.table["place"].to_numpy()
    middle = np.median(raw)
    spread = 1.4826 * np.median(np.abs(raw - middle)) or raw.std() or 1
    chosen, usual = state.rows_at(places, ["id", "path", *_MEASURES]), usual_measures(state)
    scores = (-top.table["lowness"].to_numpy() - middle) / spread
    reasons = [_reason(row, score, usual) for row, score in zip(chosen.to_pylist(), scores, strict=True)]
    paths = chosen["path"].cast(pa.string())
    return pa.table({"id": chosen["id"], "path": paths, "score": scores.astype(np.float32), "reason": reasons})


def usual_measures(state: State) -> dict[str, float]:
    """The median of each quality measure, and of the width and the height."""
    images = state.sample().rows(_MEASURES)
    return {name: float(np.median(images[name].fill_null(0).to_numpy())) if images else 0 for name in _MEASURES}


def fault_limit(median: float) -> float:
    """The least value of a quality measure that counts as a fault, given its median over the collection."""
    return max(_FAULT, median + _RARE)


def _raw_scores(state: State) -> Iterator[tuple[Places, NDArray[np.float64]]]:
    method = state.config["outliers"]["method"]
    if method is None:
        raise UsageError("This store does not score outliers. Run `imshard index --set outliers.method=neighbours`.")
    if OUTLIERS in state.manifest.models:
        return ((part.places, np.asarray(part.table_part(OUTLIERS)["score"], np.float64)) for part in state.in_parts())
    return ((part.places, _mean_distances(graph)) for part, graph in read_graph(state))


def _mean_distances(graph: Graph) -> NDArray[np.float64]:
    lengths, known = graph.distances, np.count_nonzero(graph.places >= 0, axis=1)
    lengths[graph.places < 0] = 0
    scores = np.sqrt(2) * np.sqrt(lengths, out=lengths).sum(axis=1) / np.maximum(known, 1)
    return np.where(known > 0, scores, np.median(scores))


def _reason(image: Mapping[str, Any], score: float, usual: Mapping[str, Any]) -> str:
    words = [word for name, word in FAULTS.items() if (image[name] or 0) >= fault_limit(usual[name])]
    if image["width"]:
        shorter, longer = sorted((image["width"], image["height"]))
        if 4 * longer < max(usual["width"], usual["height"]):
            words.append(f"tiny ({image['width']} x {image['height']})")
        elif longer > 3 * shorter * max(usual["width"], usual["height"]) / min(usual["width"], usual["height"]):
            words.append(f"very {'wide' if image['width'] > image['height'] else 'tall'}")
    isolation = (
        "unlike anything else here"
        if score >= 3
        else "few images resemble it"
        if score >= 1
        else "not far from the others"
    )
    return ", ".join([*words, isolation])
