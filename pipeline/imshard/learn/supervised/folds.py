"""Fit an ensemble's members, and score rows that they did not learn from."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from imshard.learn.blocks import client_of, kept, map_reduce
from imshard.learn.spans import Block
from imshard.learn.supervised.base import Classifier
from imshard.learn.supervised.examples import FOLDS, Examples
from imshard.learn.supervised.scorers import Scorer

Fitted = list[tuple[Scorer, NDArray]]
"""For each member: its final scorer, and its scores for the rows that are in a fold."""


def cross_validate(members: Sequence[Classifier], examples: Examples, folds: NDArray) -> Fitted:
    """A task for each member and fold, and one that fits each member to every row."""
    used = [fold for fold in range(FOLDS) if (folds == fold).any()]
    jobs = [
        (member, examples.classes, held) for member in members for held in (None, *(folds == each for each in used))
    ]
    results = iter(examples.map(_fit_fold, jobs, np.arange(len(folds))))
    order = np.argsort(np.argsort(folds[folds >= 0], kind="stable"))
    return [(next(results), np.concatenate([next(results) for _ in used])[order]) for _ in members]  # type: ignore[misc]


def _fit_fold(labels: NDArray, job: tuple[Classifier, int, NDArray | None], rows: NDArray) -> Scorer | NDArray:
    member, classes, held = job
    if held is None:
        return member.learn(Examples.of(rows, labels, classes))
    return member.learn(Examples.of(rows[~held], labels[~held], classes)).in_tiles(rows[held]).astype(np.float32)


def hold_out(members: Sequence[Classifier], examples: Examples, folds: NDArray) -> Fitted:
    """One fit a member, on the rows in no fold. Each spreads its own work over the cluster, all at the same time."""
    with kept(examples.rows) as rows, ThreadPoolExecutor(len(members)) as pool:
        training = replace(examples, rows=rows).only(folds < 0)
        scorers = list((pool.map if client_of(rows) else map)(lambda member: member.learn(training), members))
        by_block = map_reduce(rows, _score_block, scorers, folds)
    return list(zip(scorers, map(np.concatenate, zip(*by_block, strict=True)), strict=True))


def _score_block(block: Block, scorers: Sequence[Scorer], folds: NDArray) -> list[list[NDArray]]:
    held = block.rows[folds[block.positions] >= 0]
    return [[scorer.in_tiles(held).astype(np.float32) for scorer in scorers]] if len(held) else []
