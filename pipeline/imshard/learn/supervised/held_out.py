"""Weigh an ensemble's members on held-out folds, and test the result on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.learn.supervised.decision import DecisionRule, Decisions
from imshard.learn.supervised.folds import Fold
from imshard.learn.supervised.probabilities import blend
from imshard.learn.supervised.stacking import fit_weights


class HeldOutResults(NamedTuple):
    """For the rows of all folds in turn: the rule's decisions, those of `DecisionRule.plain`, and who was right."""

    positions: NDArray[np.int64]
    decisions: Decisions
    opinions: Decisions
    right: NDArray[np.bool_]
    """(members, n)"""


def weigh_members(folds: Sequence[Fold], members: Sequence[int], *, vote: bool) -> NDArray[np.float64]:
    """`Blend.weights` for the members of these numbers. With no fold to go by, they are equal."""
    if not folds:
        return np.ones(len(members))
    scores = np.concatenate([fold.sample[members] for fold in folds], axis=1)
    return fit_weights(scores, np.concatenate([fold.labels[: fold.sample.shape[1]] for fold in folds]), vote=vote)


def evaluate_folds(rule: DecisionRule, folds: Sequence[Fold], *, vote: bool) -> HeldOutResults:
    """Each fold is the test set in turn, with the others as the validation set."""
    decisions, opinions, right = [], [], []
    for fold in folds:
        weights = weigh_members([each for each in folds if each is not fold], range(len(fold.scorers)), vote=vote)
        for part, scores in fold.in_tiles():
            evidence = blend(scores, weights, vote=vote)
            decisions.append(rule.weigh(evidence))
            opinions.append(DecisionRule.plain(rule.evidence, fold.classes).weigh(evidence))
            right.append(scores.argmax(axis=2) == fold.labels[part])
    positions = np.concatenate([fold.positions for fold in folds])
    return HeldOutResults(
        positions, Decisions.joined(decisions), Decisions.joined(opinions), np.concatenate(right, axis=1)
    )
