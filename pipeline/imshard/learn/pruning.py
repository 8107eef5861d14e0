"""Exact nearest centres for Lloyd's iteration, from a small part of the distances.

Two lower bounds rule centres out, and every centre that survives them is measured in full.

- In space: the distance within a few principal axes (the head), joined with the difference of the lengths left
  outside them, is at most the true distance. One narrow matrix product gives it for all centres. Where the data
  has no such head, the product is the plain one.
- In time: a centre that moved by d came at most d closer. With the centres sorted by how far they moved, a row
  need only look at those that moved by more than its lead over the runner-up. This extends Hamerly's bound.

Bounds are widened by more than rounding can err, so labels and sums never depend on what a block remembers.
"""

from dataclasses import dataclass
from uuid import UUID, uuid4

import numpy as np
from numpy.typing import NDArray

from imshard.learn.assign import distance_terms, nearest_centre, squared_norms, tiles
from imshard.learn.pruning_kernels import FAR, move_rows, settle, triage
from imshard.learn.spans import Block
from imshard.learn.statistics import axes_within, leading_subspace

HEAD_SIZES = (15, 31, 47, 63, 95)
LEVEL_SHARES = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)
# The price of measuring one distance, in multiply-adds of a matrix product: so much a column, and so much to start.
DISTANCE_COST, DISTANCE_OVERHEAD = 3, 2200
# A head's looser bounds skip fewer rows from step to step, so its columns count for more.
HEAD_COST = 1.5
TRIAL_ROWS = 256


def rounding_margin(width: int, dtype: np.dtype) -> float:
    """A generous limit on the relative error of a sum of `width` products."""
    return float((32 + 2 * np.sqrt(width)) * np.finfo(dtype).eps)


@dataclass(frozen=True)
class ReducedSpace:
    """A point amid the data (width,), and the head's orthonormal axes (width, head) if a head pays."""

    origin: NDArray
    axes: NDArray | None

    def reduce(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """What stands for the rows in the product, and their squared distances from the origin."""
        norms = np.empty(len(rows), rows.dtype)
        reduced = rows if self.axes is None else np.empty((len(rows), self.axes.shape[1] + 1), rows.dtype)
        for tile in tiles(len(rows), 2 * rows.shape[1]):
            shifted = rows[tile] - self.origin.astype(rows.dtype, copy=False)
            norms[tile] = squared_norms(shifted)
            if self.axes is not None:
                head = shifted @ self.axes.astype(rows.dtype, copy=False)
                # Too long a remainder only weakens the bound, so rounding is made to err that way.
                rest = norms[tile] * (1 + rounding_margin(rows.shape[1], rows.dtype)) - squared_norms(head)
                reduced[tile, :-1], reduced[tile, -1] = head, np.sqrt(np.maximum(rest, 0))
        return reduced, norms

    def terms(self, centres: NDArray) -> tuple[NDArray, NDArray, float]:
        """`weights` (k, reduced width) and `offsets` (k,) of the bound, and the centres' reach from the origin."""
        reduced, norms = self.reduce(centres)
        reach = float(np.sqrt(norms.max()))
        if self.axes is not None:
            return -2 * reduced, norms, reach
        weights, offsets = distance_terms(centres, self.origin.astype(np.float64), centres.dtype)
        return weights.T, offsets, reach


def choose_space(sample: NDArray, centres: NDArray) -> ReducedSpace:
    """Try heads of several sizes on a sample, and keep the cheapest, or none."""
    (count, width), origin = centres.shape, sample.mean(axis=0)
    sizes = [size for size in HEAD_SIZES if 3 * size <= min(count, len(sample)) and 2 * size <= width]
    spaces, costs = [ReducedSpace(origin, None)], [float(count * width)]
    if not sizes:
        return spaces[0]
    centred = sample - origin
    centred /= np.abs(centred).max() or 1

    def multiply(basis: NDArray) -> NDArray:
        return centred.T @ (centred @ basis.astype(centred.dtype))

    basis = leading_subspace(multiply, width, sizes[-1], 2, seed=0)
    axes = axes_within(basis, multiply(basis), sizes[-1])[1].T.astype(sample.dtype)
    trial = sample[:: max(1, len(sample) // TRIAL_ROWS)]
    nearest = nearest_centre(trial, centres)[1]
    for size in sizes:
        space = ReducedSpace(origin, np.ascontiguousarray(axes[:, :size]))
        (reduced, norms), (weights, offsets, _) = space.reduce(trial), space.terms(centres)
        survivors = np.count_nonzero(reduced @ weights.T + offsets <= (nearest - norms)[:, None]) / len(trial)
        spaces.append(space)
        costs.append(HEAD_COST * count * (size + 1) + survivors * (DISTANCE_COST * width + DISTANCE_OVERHEAD))
    return spaces[int(np.argmin(costs))]


class BlockState:
    """What a block carries from one step to the next."""

    def __init__(self, rows: NDArray, space: ReducedSpace) -> None:
        self.step: UUID | None = None
        self.reduced, self.norms = space.reduce(rows)
        self.labels = np.full(len(rows), -1, np.int32)
        self.own = np.zeros(len(rows), rows.dtype)  # The squared distance to the row's centre, when last measured.
        self.upper = np.zeros(len(rows))  # At least the distance to the row's centre.
        self.lower = np.full(len(rows), FAR)  # At most the distance to any other.
        self.sums: NDArray | None = None
        self.grid = 1.5 * 2.0 ** np.frexp(2.0 * len(rows) * float(np.sqrt(self.norms.max())))[1]


class PrunedSearch:
    """One step's centres, prepared so that `search(block)` can build on the step before."""

    def __init__(self, centres: NDArray, space: ReducedSpace, previous: "PrunedSearch | None" = None) -> None:
        self.centres, self.space = centres, space
        self.step: UUID = uuid4()
        self.previous_step: UUID | None = previous.step if previous else None
        self.margin = rounding_margin(centres.shape[1], centres.dtype)
        moves = centres - (previous.centres if previous else centres)
        self.drifts: NDArray = np.sqrt(squared_norms(moves), dtype=np.float64) * (1 + self.margin)
        self.order = np.argsort(-self.drifts, kind="stable").astype(np.int32)
        self.weights, self.offsets, self.reach = space.terms(centres[self.order])
        # A row at some level looks at that many of the centres. None of the others moved by more than its floor.
        counts = np.ceil(np.multiply(LEVEL_SHARES, len(centres)) / 16).astype(int) * 16
        self.counts = np.unique(np.minimum(counts, len(centres)))
        self.floors = np.append(self.drifts[self.order[self.counts[:-1]]], -FAR)

    def moved_to(self, centres: NDArray) -> "PrunedSearch":
        return PrunedSearch(centres, self.space, self)

    def nearest(self, block: Block) -> tuple[NDArray, NDArray]:
        """Each row's label and squared distance."""
        memory = self._advance(block, measure=True)
        labels, distances = memory.labels.copy(), memory.own.copy()
        block.memo["pruning"] = memory
        return labels, distances

    def sums(self, block: Block) -> tuple[NDArray, NDArray]:
        """Each centre's number of rows, and their sum."""
        memory = self._advance(block, measure=False)
        assert memory.sums is not None
        sizes = np.bincount(memory.labels, minlength=len(self.centres))
        sums = memory.sums.copy()
        if sums.nbytes > block.rows.nbytes // 2:
            memory.sums = None
        block.memo["pruning"] = memory
        return sizes, sums

    @property
    def origin(self) -> NDArray:
        """The point about which `sums` are taken."""
        return self.space.origin.astype(np.float64)

    def _advance(self, block: Block, *, measure: bool) -> BlockState:
        rows = block.rows.astype(self.centres.dtype, copy=False)
        # Taking the memory out keeps it whole when a task fails halfway, or runs twice at once.
        memory = block.memo.pop("pruning", None)
        if memory is None or memory.step != self.previous_step:
            memory = BlockState(rows, self.space)
        before = memory.labels.copy()
        self._label(rows, memory, measure=measure)
        if memory.sums is None and not measure:
            memory.sums, before = np.zeros(self.centres.shape), np.full_like(before, -1)
        if memory.sums is not None:
            move_rows(rows, self.origin, memory.grid, before, memory.labels, memory.sums)
        memory.step = self.step
        return memory

    def _label(self, rows: NDArray, memory: BlockState, *, measure: bool) -> None:
        state = memory.labels, memory.own, memory.upper, memory.lower
        levels = np.full(len(rows), len(self.counts) - 1, np.uint8)
        if memory.step is not None:
            triage(rows, self.centres, self.drifts, self.floors, self.margin, measure, state, levels)
        # The plain product is of the rows as they are, so its error grows with their distance from zero.
        distance_from_zero = 0.0 if self.space.axes is not None else float(np.linalg.norm(self.origin))
        slack = 2 * self.margin * self.reach * (self.reach + distance_from_zero)
        bases = memory.norms * (1 - 2 * self.margin) - slack
        for level, count in enumerate(self.counts[1:], start=1):
            members = np.flatnonzero(levels == level)
            for tile in tiles(len(members), count + memory.reduced.shape[1]):
                chosen = members[tile]
                products = memory.reduced.take(chosen, axis=0) @ self.weights[:count].T
                settle(rows, chosen, products, self.offsets, bases, self.centres, self.order, self.margin, state)
