"""The stored classifier, its predictions, and the two lists that follow from them."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard import learn
from imshard.errors import StoreError, UsageError
from imshard.snapshot.columns import Images
from imshard.snapshot.folds import Leaders, turns
from imshard.snapshot.state import State
from imshard.store.files import Store
from imshard.store.lookups import CONTENTS, KINDS, look_up
from imshard.store.parts import CLASSIFIER, DECISIONS, PREDICTIONS, VECTORS
from imshard.store.records import Manifest, Model
from imshard.store.rows import content_keys

LABELLED = pa.schema([("path", pa.large_string()), *list(DECISIONS)[:2], ("label", pa.string())])
"""What `predict` gives."""

_CANDIDATES = 4
"""What to label is chosen from this many times as many of the least certain images."""


class StoredClassifier:
    """Each part is read when it is first used. Threads may share it."""

    def __init__(self, store: Store, model: Model) -> None:
        self._store, self._arrays = store, model.arrays

    @classmethod
    def of(cls, state: State) -> "StoredClassifier":
        if CLASSIFIER not in state.manifest.models:
            raise StoreError(f"{state.store.location} has no classifier. Fit one with `imshard train --labels LABELS`.")
        return cls(state.store, state.manifest.models[CLASSIFIER])

    def report(self) -> dict[str, Any]:
        return dict(json.loads(self._store.read(self._arrays["report"].chunk)))

    @cached_property
    def classes(self) -> pa.Array:
        return pa.array(json.loads(self._store.read(self._arrays["classes"].chunk)), pa.string())

    @cached_property
    def _judge(self) -> Any:
        return learn.DecisionRule.from_arrays(self._store.read_arrays(self._arrays))

    def decide(self, rows: NDArray[Any]) -> pa.Table:
        """DECISIONS for rows (n, width) of its input."""
        best, confidence, accepted = self._judge.decide(rows.astype(np.float32))
        columns = [self.classes.take(best), confidence, self.classes.take(pa.array(best, mask=~accepted))]
        return pa.table(columns, schema=DECISIONS)

    def suspects(self) -> pa.Table:
        """`id label best confidence` for the labels that it doubted when it was fitted, worst first."""
        found, confidence = np.empty((0, 3), np.int64), np.empty(0, np.float32)
        if "suspects" in self._arrays:
            found, confidence = (self._store.read_array(self._arrays[n]) for n in ("suspects", "suspect_confidence"))
        ids, labels, best = np.ascontiguousarray(found.T)
        return pa.table(
            {"id": ids, "label": self.classes.take(labels), "best": self.classes.take(best), "confidence": confidence}
        )


def input_names(manifest: Manifest, kind: str) -> list[str]:
    """The arrays that make a classifier's rows, side by side."""
    return [VECTORS] if kind == "vectors" else [each.key for each in manifest.projected]


def stored_predictions(state: State, images: pa.Table) -> pa.Table:
    """`path best confidence label id` for some rows of the image table."""
    _require_predictions(state)
    return images.select(["path", *DECISIONS.names, "id"]).rename_columns([*LABELLED.names, "id"])


def to_label(state: State, images: Images, count: int) -> pa.Table:
    """The least certain unlabelled images, taken from each likeliest class in turn.

    Of identical files only one is offered, and none if one has a label.
    """
    _require_predictions(state)
    doubted = Leaders(_CANDIDATES * _checked(count), "doubt", "confidence")
    for part in images.in_parts():
        rows, keys = part.table(["label", *DECISIONS.names]), content_keys(part.state.rows(["digest"]))
        # An image unlike any class counts as a toss-up, so that a few strays do not crowd out the hard cases.
        doubt = np.where(pc.is_null(rows["predicted"]), 0.5, 1).clip(max=rows["confidence"].to_numpy())
        rows = rows.append_column("doubt", [doubt]).append_column("content", [keys])
        doubted.add(_one_of_each_unlabelled(rows, keys[np.asarray(pc.is_valid(rows["label"]))]))
    candidates = doubted.table
    if not state.is_one_part:
        twins = look_up(state.store, state.lookup(CONTENTS), KINDS[CONTENTS].schema, candidates["content"])
        labelled = twins["key"].filter(pc.is_valid(images.at(twins["place"].to_numpy(), ["label"])["label"]))
        candidates = _one_of_each_unlabelled(candidates, labelled.to_numpy()).sort_by(
            [("doubt", "ascending"), ("confidence", "ascending")]
        )
    classes = np.asarray(candidates["best"].combine_chunks().dictionary_encode().indices)
    order = np.argsort(classes, kind="stable")
    chosen = order[np.lexsort([order, turns(len(order), classes[order])])[:count]]
    return images.at(candidates["place"].to_numpy()[chosen], ["id", "path", "best", "confidence"]).drop_columns("place")


def _one_of_each_unlabelled(rows: pa.Table, labelled: NDArray[np.int64]) -> pa.Table:
    contents, first = np.unique(rows["content"].to_numpy(), return_index=True)
    return rows.take(first[~np.isin(contents, labelled)])


def suspect_labels(state: State, images: Images, count: int) -> pa.Table:
    """The classifier's suspects, less those that have since been removed or given another label."""
    suspects = StoredClassifier.of(state).suspects()
    places = state.places_of_ids(suspects["id"].to_numpy())
    suspects, now = suspects.filter(places >= 0), images.at(places[places >= 0], ["path", "label"])
    return suspects.add_column(1, "path", now["path"]).filter(pc.equal(now["label"], suspects["label"]))[
        : _checked(count)
    ]


def _require_predictions(state: State) -> None:
    StoredClassifier.of(state)
    state.require_part(PREDICTIONS)


def _checked(count: int) -> int:
    if count < 1:
        raise UsageError(f"The number of images must be at least 1, not {count}.")
    return count
