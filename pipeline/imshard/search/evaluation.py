"""Measure a store on its own data: the index against brute force, and search and clusters against labels."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard import learn
from imshard.errors import UsageError
from imshard.learn.blocks import sample_positions
from imshard.neighbours.threads import in_parallel
from imshard.recognition.identities.verification import evaluate_identities
from imshard.search.metrics import count_relevant, score_rankings
from imshard.search.ranking import Search
from imshard.snapshot.queries import Embedder
from imshard.snapshot.state import State
from imshard.store.parts import PROJECTION
from imshard.store.place_sets import PlaceSet

_RECALL_QUERIES = 200
_CLUSTER_ROWS = 50_000


def evaluate(state: State, embedder: Embedder, images: pa.Table, *, k: int, queries: int) -> dict[str, Any]:
    """A flat record. Figures that need labels are absent if no two images share one."""
    if queries < 1:
        raise UsageError(f"The number of queries must be at least 1, not {queries}.")
    random = np.random.default_rng(state.config["seed"])
    report: dict[str, Any] = {
        "images": len(images),
        "index_recall": _index_recall(state, images["place"].to_numpy(), random),
    }
    labelled = images.filter(pc.is_valid(images["label"]))
    report["labelled"] = len(labelled)
    identities = evaluate_identities(state, labelled)
    if identities is not None or "labels" in state.model(PROJECTION).facts:
        # Ranked vectors would mislead: irises are not searched by vector, and these vectors were fitted to the labels.
        report |= dict.fromkeys(("precision", "recall", "map") if len(labelled) else ())
    else:
        report |= _retrieval(state, embedder, labelled, k, queries, random)
    return report | _clusters(state, images, random) | (identities or {})


def _index_recall(state: State, places: NDArray[np.int64], random: np.random.Generator) -> float:
    """The share of the true 10 nearest that the index finds, ties included, with each query left out."""
    index = state.index
    vectors = state.vectors_at(places[sample_positions(len(places), _RECALL_QUERIES, seed=random)])
    found, exact = (index.search(vectors, 11, exact=each).similarity[:, 1:] for each in (False, True))
    return float((found >= exact[:, -1:] - 1e-6).mean()) if exact.size else 1.0


def _retrieval(
    state: State, embedder: Embedder, labelled: pa.Table, k: int, queries: int, random: np.random.Generator
) -> dict[str, Any]:
    """Labelled images are searched among each other, since nothing is known of the rest."""
    places = labelled["place"].to_numpy()
    classes = np.asarray(labelled["label"].combine_chunks().dictionary_encode().indices)
    relevant = count_relevant(classes)
    asking = np.flatnonzero(relevant > 0)
    asking = asking[sample_positions(len(asking), queries, seed=random)]
    if not len(asking):
        return {}
    allowed = None if len(places) == state.manifest.indexed else state.index.restrict(PlaceSet([places]))
    search, vectors = Search(state, embedder, k + 1, allowed=allowed), state.vectors_at(places[asking])

    def ranked_classes(rows: NDArray[np.int64]) -> list[NDArray[np.int32]]:
        rankings = search.rank([""] * len(rows), vectors[asking.searchsorted(rows)])
        others = [found[found != own][: len(found) - 1] for own, (found, _) in zip(places[rows], rankings, strict=True)]
        return [classes[places.searchsorted(found)] for found in others]

    ranked = np.concatenate(list(in_parallel(ranked_classes, np.array_split(asking, -(-len(asking) // 64)))))
    scores = score_rankings(classes[asking], ranked, relevant[asking], k=k)
    means = dict(zip(("precision", "recall", "map"), map(float, np.nanmean(scores, axis=1)), strict=True))
    return {"k": k, "queries": len(asking), **means, "top_match": float((ranked[:, 0] == classes[asking]).mean())}


def _clusters(state: State, images: pa.Table, random: np.random.Generator) -> dict[str, Any]:
    if images["cluster"].null_count:
        return {}
    sample = images.select(["place", "cluster", "label"]).take(
        sample_positions(len(images), _CLUSTER_ROWS, seed=random)
    )
    vectors = state.vectors_at(sample["place"].to_numpy())
    criteria = learn.cluster_criteria(vectors, sample["cluster"].to_numpy(), seed=state.config["seed"])
    names = ("within", "between", "calinski_harabasz", "davies_bouldin", "silhouette")
    report = {"clusters": len(pc.unique(images["cluster"])), **{name: getattr(criteria, name) for name in names}}
    if len(labelled := sample.drop_null()):
        report |= asdict(learn.label_agreement(labelled["label"].to_numpy(), labelled["cluster"].to_numpy()))
    return report
