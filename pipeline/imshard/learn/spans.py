"""How stored rows reach an algorithm: checked, in floating point, and cut into blocks of a steady size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError

Loader = Callable[[], NDArray]

BLOCK_VALUES = 5_000_000
BLOCK_ROWS = 8192


@dataclass
class Block:
    """Consecutive rows: finite, C-ordered, float32 or float64, and not to be written to.

    `memo` lasts while the block is kept in memory. It may vanish between passes, so no result may depend on it.
    """

    rows: NDArray
    start: int
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def positions(self) -> slice:
        """Where these rows lie among all rows."""
        return slice(self.start, self.start + len(self.rows))


@dataclass(frozen=True)
class Span:
    """Consecutive loaders that are read together, so that small files still make large matrix products."""

    loaders: Sequence[Loader]
    start: int
    shape: tuple[int, int]

    def load(self) -> list[Block]:
        pieces = [np.asarray(load()) for load in self.loaders]
        if any(piece.shape[1:] != self.shape[1:] for piece in pieces) or sum(map(len, pieces)) != self.shape[0]:
            shapes = [piece.shape for piece in pieces]
            raise UsageError(f"The rows from {self.start} on should have shape {self.shape}, but loaded as {shapes}.")
        return cut_blocks(pieces[0] if len(pieces) == 1 else np.concatenate(pieces), self.start)


def block_length(width: int) -> int:
    """Rows in a full block. It depends on the width alone, so that sums do not depend on the machine."""
    return max(16, min(BLOCK_ROWS, BLOCK_VALUES // width))


def as_floats(rows: NDArray) -> NDArray:
    """C-ordered rows in the smaller of float32 and float64 that holds their values."""
    return np.ascontiguousarray(rows, dtype=working_dtype(rows.dtype))


def working_dtype(dtype: np.dtype) -> type[np.floating]:
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def cut_blocks(rows: NDArray, start: int) -> list[Block]:
    """Check rows that begin at position `start`, and cut them into equal blocks of about the full length."""
    count = max(1, round(len(rows) / block_length(rows.shape[1])))
    blocks = []
    for piece in np.array_split(rows, count):
        blocks.append(Block(checked_floats(piece, start), start))
        start += len(piece)
    return blocks


def checked_floats(rows: NDArray, start: int = 0) -> NDArray:
    """`as_floats`, refusing values that would poison a sum of squares."""
    rows = as_floats(rows)
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(np.vdot(rows, rows)):
            return rows
    bad = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    if len(bad):
        raise UsageError(f"Row {start + bad[0]} contains NaN or infinity. Drop or fill such rows first.")
    raise UsageError(f"Values up to {np.abs(rows).max():.3g} are too large to square in {rows.dtype}. Scale them down.")


def join_spans(loaders: Sequence[Loader], lengths: Sequence[int], width: int) -> list[Span]:
    """Gather neighbouring loaders until they fill most of a block."""
    spans: list[Span] = []
    waiting: list[Loader] = []
    start, count, total = 0, 0, sum(lengths)
    for loader, length in zip(loaders, lengths, strict=True):
        if not length:
            continue
        waiting.append(loader)
        count += length
        if count >= 0.75 * block_length(width) or start + count == total:
            spans.append(Span(waiting, start, (count, width)))
            waiting, start, count = [], start + count, 0
    return spans
