"""What a sandbox does with suspected copies: open both files again and compare them."""

from functools import lru_cache
from math import prod

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.duplicates.comparison import ComparedPicture, overlay_copies
from imshard.duplicates.copy_quality import find_flaws
from imshard.duplicates.verdicts import UNREADABLE, Verdict
from imshard.errors import ImageError
from imshard.execution.sandbox import Beat
from imshard.images.reading import read_members

_HELD = 16
_LARGE = 2_000_000
"""Copies may be decoded at full size, so those with more pixels than this are not held."""


def compare_pairs(beat: Beat, members: pa.Table, pairs: NDArray[np.int64], limits: Limits) -> list[Verdict]:
    """A verdict on each pair of positions in `members`, which is UNREADABLE if either has changed or gone."""
    contents = []
    for content in read_members(members, limits):
        beat(range(len(members)))
        contents.append(content)

    @lru_cache(_HELD)
    def evidence(position: int) -> ComparedPicture:
        content = contents[position]
        if isinstance(content, ImageError) or xxhash.xxh3_128_digest(content) != members["digest"][position].as_py():
            raise ImageError("changed or unreadable")
        return ComparedPicture(content, max_pixels=limits.max_pixels)

    def judge(first: ComparedPicture, second: ComparedPicture) -> Verdict:
        if (overlay := overlay_copies(first, second)) is None:
            return Verdict(False)
        if max(prod(first.shape), prod(second.shape)) > _LARGE:
            evidence.cache_clear()
        return Verdict(True, *find_flaws(first, second, overlay))

    verdicts = []
    for first, second in pairs.tolist():
        beat(range(len(members)))
        try:
            verdicts.append(judge(evidence(first), evidence(second)))
        except ImageError:
            verdicts.append(UNREADABLE)
    return verdicts
