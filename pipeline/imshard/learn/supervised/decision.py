"""From calibrated probabilities to a decision: the class of least Bayes risk, or none."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.config.checking import nearest
from imshard.errors import UsageError
from imshard.learn.assign import squared_norms, tiles
from imshard.learn.supervised.probabilities import exponentiate, log_softmax
from imshard.learn.supervised.scorers import Scorer


class Decisions(NamedTuple):
    """For each row: its class's number, that class's probability, and whether to trust it rather than abstain."""

    best: NDArray[np.int32]
    confidence: NDArray[np.float32]
    accepted: NDArray[np.bool_]

    @classmethod
    def joined(cls, parts: Iterable["Decisions"]) -> "Decisions":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def refusing(self, refused: NDArray[np.bool_]) -> "Decisions":
        return self._replace(accepted=self.accepted & ~refused)


class Novelty(Scorer):
    """One value a row: the distance to the nearest of some labelled `examples`.

    It is a share of the root mean square distance to all of them, which cancels a shift from fitted to new rows.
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
        return self._distances(rows, lambda terms: terms.min(axis=1, keepdims=True))[:, 0]

    def with_rival(self, rows: NDArray) -> NDArray:
        """Two columns: that distance, and the distance to the nearest example of another class."""
        return np.concatenate([self._distances(rows[tile], self._two_nearest) for tile in tiles(len(rows), 512)])

    def _two_nearest(self, terms: NDArray) -> NDArray:
        by_class = np.minimum.reduceat(terms, self.starts, axis=1) if len(self.starts) < len(self.examples) else terms
        nearest = np.arange(len(terms)), by_class.argmin(axis=1)
        first, by_class[nearest] = by_class[nearest], np.inf
        return np.column_stack([first, by_class.min(axis=1)])

    def _distances(self, rows: NDArray, choose: Callable[[NDArray], NDArray]) -> NDArray:
        rows = self.features(rows)
        lengths, rows = squared_norms(rows)[:, None], np.column_stack([rows, np.ones_like(rows[:, 0])])
        nearest = np.maximum(choose(rows @ self._terms.T) + lengths, 0)
        return np.sqrt(nearest / np.maximum((rows @ self._mean_terms)[:, None] + lengths, 1e-12))


class Risk(Scorer):
    """From probabilities to each decision's expected loss, up to a constant a row.

    `surcharges` (listed, classes) is what each decision costs beyond the usual, when the `listed` class is true.
    """

    listed: NDArray
    surcharges: NDArray

    def __call__(self, rows: NDArray) -> NDArray:
        return rows[:, self.listed] @ self.surcharges - rows


class DecisionRule(Scorer, stored_as="Judge"):
    """Log posterior probabilities, and the decisions that follow from them.

    `shift` (classes,) is the log ratio of the wanted priors to the training shares. Without a `risk`, all errors
    cost the same.
    """

    evidence: Scorer
    shift: NDArray
    risk: Risk | None = None
    min_confidence: float = 0.0
    novelty: Novelty | None = None
    max_novelty: float = 0.0

    @classmethod
    def plain(cls, evidence: Scorer, classes: int) -> "DecisionRule":
        """One that takes the likeliest class, whatever priors and losses the user has set."""
        return cls(evidence, np.zeros(classes, np.float32))

    def __call__(self, rows: NDArray) -> NDArray:
        return log_softmax(self.evidence(rows) + self.shift)

    def decide(self, rows: NDArray) -> Decisions:
        """Decide on floating-point rows (n, width), n >= 1. Only a tile of them has scores at any time."""
        parts = (rows[tile] for tile in tiles(len(rows), max(512, len(self.shift))))
        return Decisions.joined(map(self._decide, parts))

    def _decide(self, rows: NDArray) -> Decisions:
        decisions = self.weigh(self.evidence(rows))
        return decisions.refusing(self.novelty(rows) > self.max_novelty) if self.novelty else decisions

    def weigh(self, evidence: NDArray) -> Decisions:
        """Decide from log probabilities (n, classes) under the training shares, whatever the rows' novelty."""
        odds = evidence + self.shift
        sums, _ = exponentiate(odds)
        best = self.risk(odds).argmin(axis=1) if self.risk else odds.argmax(axis=1)
        confidence = odds[np.arange(len(best)), best] / sums
        return Decisions(best.astype(np.int32), confidence.astype(np.float32), confidence >= self.min_confidence)


def prior_shift(priors: str | Mapping[Any, float] | None, names: Sequence[str], counts: NDArray) -> NDArray:
    """`DecisionRule.shift`. Classes that `priors` leaves out share what is left, in proportion to their examples."""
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


def risk_of(loss: Mapping[Any, Mapping[Any, float]] | None, names: Sequence[str]) -> Risk | None:
    """`DecisionRule.risk` from {true: {chosen: cost}}. An error that is not listed costs 1."""
    if not loss:
        return None
    listed = [_number(true, names, "loss") for true in loss]
    surcharges = np.zeros((len(listed), len(names)), np.float32)
    for row, (true, costs) in enumerate(loss.items()):
        for chosen, cost in costs.items():
            if not 0 <= cost < np.inf:
                raise UsageError(f"The loss of calling '{true}' '{chosen}' must be a number of at least 0, not {cost}.")
            column = _number(chosen, names, "loss")
            surcharges[row, column] = cost - (column != listed[row])
    return Risk(np.array(listed), surcharges)


def _number(name: Any, names: Sequence[str], setting: str) -> int:
    if str(name) not in names:
        hint = nearest(str(name), names[:1000])
        raise UsageError(f"The setting '{setting}' names the class '{name}', which has no labelled example. {hint}")
    return names.index(str(name))
