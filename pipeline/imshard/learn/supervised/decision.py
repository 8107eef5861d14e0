"""From calibrated probabilities to a decision: the class of least Bayes risk, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.assign import squared_norms
from imshard.learn.supervised.scorers import Scorer, log_softmax


class Decisions(NamedTuple):
    """For each row: its class's number, that class's probability, and whether to trust it rather than abstain."""

    best: NDArray[np.int32]
    confidence: NDArray[np.float32]
    accepted: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Novelty(Scorer):
    """Two columns: the distance to the nearest of some labelled `examples`, and to the nearest of another class.

    Both are shares of the root mean square distance to all of them, which cancels a shift from fitted to new rows.
    The examples have been through `features`, and are sorted by class, which begin at `starts`.
    """

    features: Scorer
    examples: NDArray
    starts: NDArray

    @cached_property
    def _terms(self) -> NDArray:
        """A row with a 1 appended, times these, gives its squared distances less its own squared length."""
        return np.column_stack([-2 * self.examples, squared_norms(self.examples)])

    @cached_property
    def _mean_terms(self) -> NDArray:
        return self._terms.mean(axis=0)

    def __call__(self, rows: NDArray) -> NDArray:
        rows = self.features(rows)
        lengths, rows = squared_norms(rows)[:, None], np.column_stack([rows, np.ones_like(rows[:, 0])])
        by_class = np.minimum.reduceat(rows @ self._terms.T, self.starts, axis=1)
        nearest = np.maximum(np.partition(by_class, 1, axis=1)[:, :2] + lengths, 0)
        return np.sqrt(nearest / np.maximum((rows @ self._mean_terms)[:, None] + lengths, 1e-12))


@dataclass(frozen=True, eq=False)
class Judge(Scorer):
    """Log posterior probabilities, and the decisions that follow from them.

    `shift` (classes,) is the log ratio of the wanted priors to the training shares. `loss[true, chosen]` is the cost
    of a decision, where None means that all errors cost the same.
    """

    evidence: Scorer
    shift: NDArray
    loss: NDArray | None
    min_confidence: float
    novelty: Novelty | None
    max_novelty: float

    def __call__(self, rows: NDArray) -> NDArray:
        return log_softmax(self.evidence(rows) + self.shift)

    def decide(self, rows: NDArray) -> Decisions:
        """Decide on floating-point rows (n, width), n >= 1."""
        return self.weigh(self.evidence.in_tiles(rows), self.novelty.in_tiles(rows) if self.novelty else None)

    def weigh(self, evidence: NDArray, novelty: NDArray | None) -> Decisions:
        """Decide from log probabilities (n, classes) under the training shares, and from `Novelty`'s columns."""
        posterior = np.exp(log_softmax(evidence + self.shift))
        best = posterior.argmax(axis=1) if self.loss is None else (posterior @ self.loss).argmin(axis=1)
        confidence = posterior[np.arange(len(best)), best]
        accepted = confidence >= self.min_confidence
        if novelty is not None:
            accepted &= novelty[:, 0] <= self.max_novelty
        return Decisions(best.astype(np.int32), confidence.astype(np.float32), accepted)


def prior_shift(priors: str | Mapping[Any, float] | None, names: Sequence[str], counts: NDArray) -> NDArray:
    """`Judge.shift`. Classes that `priors` leaves out share what is left, in proportion to their examples."""
    shares = counts / counts.sum()
    wanted = np.full(len(names), 1 / len(names)) if priors == "equal" else shares.copy()
    if isinstance(priors, Mapping) and priors:
        named = [_number(name, names, "priors") for name in priors]
        values, rest = np.array(list(priors.values()), float), np.delete(shares, named).sum()
        if not (values > 0).all() or (rest and not values.sum() < 1):
            raise UsageError(f"Priors must be above 0, and leave a share of 1 for any other class, not {dict(priors)}.")
        wanted *= (1 - values.sum()) / (rest or 1)
        wanted[named] = values
    return np.log(wanted / shares).astype(np.float32)


def loss_matrix(loss: Mapping[Any, Mapping[Any, float]] | None, names: Sequence[str]) -> NDArray | None:
    """`Judge.loss` from {true: {chosen: cost}}. An error that is not listed costs 1."""
    if not loss:
        return None
    matrix = 1 - np.eye(len(names), dtype=np.float32)
    for true, costs in loss.items():
        for chosen, cost in costs.items():
            if not 0 <= cost < np.inf:
                raise UsageError(f"The loss of calling '{true}' '{chosen}' must be a number of at least 0, not {cost}.")
            matrix[_number(true, names, "loss"), _number(chosen, names, "loss")] = cost
    return matrix


def _number(name: Any, names: Sequence[str], setting: str) -> int:
    if str(name) not in names:
        from imshard.settings import nearest

        hint = nearest(str(name), names[:1000])
        raise UsageError(f"The setting '{setting}' names the class '{name}', which has no labelled example. {hint}")
    return names.index(str(name))
