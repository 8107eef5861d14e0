"""How good some decisions were, as plain values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.learn.supervised.decision import Decisions
from imshard.learn.supervised.examples import MANY_CLASSES

BINS = 10


def decision_report(labels: NDArray, decisions: Decisions, names: Sequence[str]) -> dict[str, Any]:
    """`accuracy` counts every row's best class. `coverage` is the share of rows not abstained on.

    `mistakes` lists [true class, chosen class, count], commonest first. `confusion` is the whole matrix, with a row
    for each true class, or None beyond MANY_CLASSES. A figure with nothing to count is None.
    """
    right, classes = decisions.best == labels, len(names)
    cells = labels.astype(np.int64) * classes + decisions.best
    wrong, counts = np.unique(cells[~right], return_counts=True)
    tallies = (np.bincount(each, minlength=classes).tolist() for each in (labels[right], labels, decisions.best))
    confusion = np.bincount(cells, minlength=classes**2).reshape(classes, -1) if classes <= MANY_CLASSES else None
    bins = calibration_bins(decisions.confidence, right)
    return {
        "accuracy": float(right.mean()),
        "held_out": len(labels),
        "coverage": float(decisions.accepted.mean()),
        "accepted_accuracy": _ratio(right[decisions.accepted].sum(), decisions.accepted.sum()),
        "calibration_error": calibration_error(bins),
        "classes": list(names),
        "per_class": [
            {
                "label": name,
                "held_out": true,
                "precision": _ratio(hits, chosen),
                "recall": _ratio(hits, true),
                "f1": _ratio(2 * hits, true + chosen) if true else None,
            }
            for name, hits, true, chosen in zip(names, *tallies, strict=True)
        ],
        "mistakes": np.column_stack([*np.divmod(wrong, classes), counts])[np.argsort(-counts, kind="stable")].tolist(),
        "confusion": None if confusion is None else confusion.tolist(),
        "calibration": bins,
    }


def calibration_bins(confidence: NDArray, right: NDArray) -> list[dict[str, Any]]:
    """Mean `confidence`, `accuracy` and `count` in each tenth of the range that holds any rows."""
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return [
        {"confidence": float(confidence[rows].mean()), "accuracy": float(right[rows].mean()), "count": int(rows.sum())}
        for rows in (bins == number for number in np.unique(bins))
    ]


def calibration_error(bins: Sequence[dict[str, Any]]) -> float:
    """The mean gap between confidence and accuracy, over rows."""
    gaps = [abs(each["confidence"] - each["accuracy"]) for each in bins]
    return float(np.average(gaps, weights=[each["count"] for each in bins]))


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
