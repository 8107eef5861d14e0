"""Fit an ensemble's members, and again without each fold of rows that they are to be tested on."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from imshard.learn.assign import tiles
from imshard.learn.blocks import RowBlocks, client_of, kept, take_rows
from imshard.learn.supervised.base import Classifier
from imshard.learn.supervised.examples import FOLDS, Examples
from imshard.learn.supervised.scorers import Scorer

RowsWithout = Callable[[NDArray[np.bool_]], RowBlocks]
"""Given which rows are held out: all the rows, as a transform that never saw those would make them."""

SAMPLE_CELLS, SAMPLE_ROWS = 100_000, 200
"""A few weights need no more than this many of a member's scores from each fold, or if that is more, of its rows."""


@dataclass(frozen=True)
class Fold:
    """Held-out rows in random order, and `scorers` that did not learn from them."""

    positions: NDArray[np.int64]
    rows: NDArray
    labels: NDArray
    classes: int
    scorers: list[Scorer]

    @cached_property
    def sample(self) -> NDArray[np.float32]:
        """Scores (members, n, classes) for the first rows."""
        return self._scores(slice(max(SAMPLE_ROWS, SAMPLE_CELLS // self.classes)))

    def in_tiles(self) -> Iterator[tuple[slice, NDArray[np.float32]]]:
        """The same for every row, a slice of them at a time."""
        done = self.sample.shape[1]
        yield slice(done), self.sample
        for tile in tiles(len(self.rows) - done, self.classes):
            part = slice(done + tile.start, done + tile.stop)
            yield part, self._scores(part)

    def _scores(self, part: slice) -> NDArray[np.float32]:
        return np.stack([scorer.in_tiles(self.rows[part]) for scorer in self.scorers], dtype=np.float32)


Fitted = tuple[list[Scorer], list[Fold]]
"""Each member's final scorer, and the folds."""


def cross_validate(
    examples: Examples, folds: NDArray, members: Sequence[Classifier], respace: RowsWithout | None
) -> Fitted:
    """A task for each member and fold, and one that fits each member to every row."""
    tests, everything = _tests(folds), np.arange(len(folds))
    if respace is None:
        final, *fitted = _fit_without(members, examples, [np.zeros(len(folds), bool), *tests])
        spaces = [take_rows(examples.rows, everything)] * len(tests)
    else:
        (final,) = _fit_without(members, examples, [np.zeros(len(folds), bool)])
        spaces = [take_rows(respace(test), everything) for test in tests]
        fitted = [
            _fit_without(members, Examples.of(rows, examples.labels, examples.classes), [test])[0]
            for rows, test in zip(spaces, tests, strict=True)
        ]
    parts = zip(tests, spaces, fitted, strict=True)
    return final, [_fold(examples, test, rows[test], scorers) for test, rows, scorers in parts]


def _fit_without(members: Sequence[Classifier], examples: Examples, tests: list[NDArray]) -> list[list[Scorer]]:
    jobs = [(member, examples.classes, test) for member in members for test in tests]
    scorers = examples.map(_fit_member, jobs, np.arange(len(examples.labels)))
    return [scorers[number :: len(tests)] for number in range(len(tests))]


def _fit_member(labels: NDArray, job: tuple[Classifier, int, NDArray], rows: NDArray) -> Scorer:
    member, classes, test = job
    return member.learn(Examples.of(rows[~test], labels[~test], classes))


def hold_out(examples: Examples, folds: NDArray, members: Sequence[Classifier], respace: RowsWithout | None) -> Fitted:
    """The members learn from the rows in no fold, so one fit serves every fold."""
    held = folds >= 0
    final, rows = _fit_rest(members, examples, held)
    tested = final
    if respace:
        tested, rows = _fit_rest(members, replace(examples, rows=respace(held)), held)
    return final, [_fold(examples, test, rows[test[held]], tested) for test in _tests(folds)]


def _fit_rest(members: Sequence[Classifier], examples: Examples, held: NDArray) -> tuple[list[Scorer], NDArray]:
    """The scorers and the held rows. Each member spreads its own work over the cluster, all at the same time."""
    # Most members make a pass or two, which does not repay much memory. Those that make many keep the rows themselves.
    opened = kept if len(examples) <= examples.capacity else nullcontext
    with opened(examples.rows) as rows, ThreadPoolExecutor(len(members)) as pool:
        training = replace(examples, rows=rows).only(~held)
        scorers = list((pool.map if client_of(rows) else map)(lambda member: member.learn(training), members))
        return scorers, take_rows(rows, np.flatnonzero(held))


def _tests(folds: NDArray) -> list[NDArray[np.bool_]]:
    return [test for fold in range(FOLDS) if (test := folds == fold).any()]


def _fold(examples: Examples, test: NDArray, rows: NDArray, scorers: list[Scorer]) -> Fold:
    order = np.random.default_rng(0).permutation(len(rows))
    positions = np.flatnonzero(test)[order]
    return Fold(positions, rows[order], examples.labels[positions], examples.classes, scorers)
