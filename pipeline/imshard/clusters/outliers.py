"""The most unusual images, each with a reason in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.snapshot.graph import read_graph
from imshard.snapshot.state import State
from imshard.store.parts import OUTLIERS

FAULTS = {"emptiness": "nearly empty", "darkness": "very dark", "glare": "blown out", "blur": "blurred"}
_FAULT, _RARE = 0.7, 0.35
"""A quality measure is a reason if it is at least the first, and above the collection's median by the second."""


def outlier_table(state: State, count: int) -> pa.Table:
    """`id path score reason`, most unusual first. A score of 0 is typical, and each 1 is a robust deviation more."""
    if count < 1:
        raise UsageError(f"The number of outliers must be at least 1, not {count}.")
    raw = _raw_scores(state)
    middle = np.median(raw)
    spread = 1.4826 * np.median(np.abs(raw - middle)) or raw.std() or 1
    top = np.argsort(-raw, kind="stable")[:count]
    images = state.rows(["width", "height", *FAULTS])
    usual = {name: np.median(images[name].fill_null(0).to_numpy()) for name in (*FAULTS, "width", "height")}
    chosen, scores = images.take(top), (raw[top] - middle) / spread
    reasons = [_reason(row, score, usual) for row, score in zip(chosen.to_pylist(), scores, strict=True)]
    ids, paths = state.names_at(state.places[top])
    return pa.table({"id": ids, "path": paths, "score": scores.astype(np.float32), "reason": reasons})


def fault_limit(median: float) -> float:
    """The least value of a quality measure that counts as a fault, given its median over the collection."""
    return max(_FAULT, median + _RARE)


def _raw_scores(state: State) -> NDArray[np.float64]:
    method = state.config["outliers"]["method"]
    if method is None:
        raise UsageError("This store does not score outliers. Run `imshard index --set outliers.method=neighbours`.")
    if OUTLIERS in state.manifest.models:
        return np.asarray(state.table_part(OUTLIERS)["score"], np.float64)
    graph = read_graph(state)
    lengths, known = graph.distances, np.count_nonzero(graph.rows >= 0, axis=1)
    lengths[graph.rows < 0] = 0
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
