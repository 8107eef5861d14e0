"""The rows that a search may return."""

from functools import cached_property

import faiss
import numpy as np
from numpy.typing import NDArray


class Selection:
    """A mask prepared by `VectorIndex.select`, so that searches with it make no pass over the rows."""

    def __init__(self, mask: NDArray, owner: object, list_sizes: NDArray) -> None:
        self.mask = mask
        self.owner = owner
        self.list_sizes = list_sizes  # Allowed rows in each of the index's lists.
        self.count = int(np.count_nonzero(mask))
        self.share = self.count / max(1, len(mask))
        self.selector = faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little"))  # type: ignore[call-arg, arg-type]

    @cached_property
    def rows(self) -> NDArray:
        return np.flatnonzero(self.mask)
