"""The rows that a search may return."""

from dataclasses import dataclass

from numpy.typing import NDArray


@dataclass(frozen=True)
class Selection:
    """A mask prepared by `VectorIndex.select`."""

    rows: NDArray
