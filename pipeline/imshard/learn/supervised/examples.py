"""Labelled rows, and how they are sampled and split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from imshard.learn.blocks import RowBlocks, as_blocks, map_jobs, take_rows

R = TypeVar("R")

HELD_VALUES = 2**25
"""The most values that one task holds as training rows."""
FOLDS = 5
MANY_CLASSES = 256
"""Beyond this, the work for each class outweighs all else."""


@dataclass(frozen=True)
class Examples:
    """`labels` (n,) counts classes from 0, and -1 leaves a row out. Every class has a row."""

    rows: RowBlocks
    labels: NDArray
    classes: int

    @classmethod
    def of(cls, rows: Any, labels: NDArray, classes: int) -> Self:
        """Labels travel with every pass, so they take the smallest dtype."""
        return cls(as_blocks(rows), labels.astype(np.min_scalar_type(-classes - 1)), classes)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.labels[self.labels >= 0], minlength=self.classes)

    def __len__(self) -> int:
        return int(self.counts.sum())

    @property
    def capacity(self) -> int:
        """How many rows one task may hold."""
        return max(HELD_VALUES // self.rows.width, 2 * self.classes)

    def only(self, chosen: NDArray) -> Self:
        """The rows at some positions, or under a mask."""
        labels = np.full_like(self.labels, -1)
        labels[chosen] = self.labels[chosen]
        return replace(self, labels=labels)

    def positions(self, count: int, seed: int) -> NDArray[np.int64]:
        """About `count` ascending positions, with every class present and in proportion."""
        present = np.flatnonzero(self.labels >= 0)
        if count >= len(present):
            return present
        labels = self.labels[present]
        order = np.argsort(shuffled_ranks(labels, seed) / self.counts[labels], kind="stable")
        return present[np.sort(order[: max(count, self.classes)])]

    def sample(self, count: int, seed: int) -> tuple[NDArray, NDArray]:
        """The rows and labels at `positions`."""
        positions = self.positions(count, seed)
        return take_rows(self.rows, positions), self.labels[positions]

    def map(self, function: Callable[..., R], jobs: Sequence[Any], positions: NDArray) -> list[R]:
        """`function(labels, job, rows)` for each job, in parallel, over the rows at `positions`."""
        return map_jobs(self.rows, positions, partial(function, self.labels[positions]), jobs)


def shuffled_ranks(labels: NDArray, seed: int) -> NDArray[np.int64]:
    """Each row's place, from 0, in a random order of its class."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    counts, ranks = np.bincount(labels), np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def assign_folds(labels: NDArray, groups: NDArray | None, share: float, seed: int) -> NDArray[np.int8]:
    """Deal `share` of each class evenly into FOLDS folds, and give the rest -1. A group always stays together.

    A class is never left without training rows: if it lies in one fold, or if only a share is held out and it has
    nothing else, its groups get -1.
    """
    first = member_of = np.arange(len(labels))
    if groups is not None:
        _, first, member_of = np.unique(groups, return_index=True, return_inverse=True)
    kinds = labels[first].astype(np.int64)
    ranks, counts = shuffled_ranks(kinds, seed), np.bincount(kinds)
    held = np.where(counts > 1, np.ceil(share * counts), 0).astype(np.int64)
    folds = np.where(ranks < held[kinds], (ranks + (np.cumsum(held) - held)[kinds]) % FOLDS, -1).astype(np.int8)
    spread = np.zeros((int(labels.max()) + 1, FOLDS + 1), bool)
    spread[labels, folds[member_of]] = True
    stranded = ~spread[:, -1] & ((spread.sum(axis=1) == 1) | (share < 1))
    folds[member_of[stranded[labels]]] = -1
    return folds[member_of]
