"""A set of places in a bit for each slot, so that one of a whole store is small."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from imshard.store.rows import split_places


class PlaceSet:
    def __init__(self, parts: Iterable[NDArray[np.int64]]) -> None:
        """The places ascend, and no segment's are in two parts."""
        numbers, lengths, bits = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [np.zeros(0, np.uint8)]
        for places in filter(len, parts):
            segments, slots = split_places(places)
            lasts = np.flatnonzero(np.diff(segments, append=-1))
            numbers.append(segments[lasts])
            lengths.append((slots[lasts] | 7) + 1)
            mask = np.zeros(lengths[-1].sum(), bool)
            mask[np.repeat(lengths[-1].cumsum() - lengths[-1], np.diff(lasts, prepend=-1)) + slots] = True
            bits.append(np.packbits(mask, bitorder="little"))
        self._lengths = np.zeros(np.concatenate(numbers).max(initial=0) + 2, np.int64)
        self._lengths[np.concatenate(numbers)] = np.concatenate(lengths)
        self._starts, self._bits = (
            self._lengths.cumsum() - self._lengths,
            np.concatenate([*bits, np.zeros(1, np.uint8)]),
        )

    def has(self, places: NDArray[np.int64]) -> NDArray[np.bool_]:
        """For places of any shape. It never has -1."""
        numbers, slots = split_places(places)
        numbers = numbers.clip(max=len(self._lengths) - 1)
        at = np.where(slots < self._lengths[numbers], self._starts[numbers] + slots, -1)
        return np.asarray(self._bits[at >> 3] >> (at & 7) & 1, bool)
