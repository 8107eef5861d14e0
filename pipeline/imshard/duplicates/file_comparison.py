"""What a sandbox does with suspected copies: open both files again and compare them."""

from functools import lru_cache
from math import prod

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.duplicates.comparison import ComparedPicture, overlay_copies
from imshard.duplicates.copy_quality import find_flaws
from imshard.duplicates.verdicts import UNREADABLE, Verdict
from imshard.errors import ImageError
from imshard.execution.sandbox import Beat
from imshard.sources.reading import Content, read_again

_HELD = 16
_LARGE = 2_000_000
"""Copies may be decoded at full size, so those with more pixels than this are not held."""


def compare_pairs(
    beat: Beat, positions: list[int], members: pa.Table, pairs: NDArray[np.int64], limits: Limits
) -> list[Verdict]:
    """A verdict on some `pairs` of rows of `members`, which is UNREADABLE if either has changed or gone."""
    contents: dict[int, Content] = {}
    wanted = list(dict.fromkeys(pairs[positions].ravel().tolist()))
    arriving = zip(wanted, read_again(members.take(wanted), limits), strict=True)

    @lru_cache(_HELD)
    def evidence(position: int) -> ComparedPicture:
        if isinstance(content := contents[position], ImageError):
            raise content
        return ComparedPicture(content, max_pixels=limits.max_pixels)

    def judge(first: ComparedPicture, second: ComparedPicture) -> Verdict:
        if (overlay := overlay_copies(first, second)) is None:
            return Verdict(False)
        if max(prod(first.shape), prod(second.shape)) > _LARGE:
            evidence.cache_clear()
        return Verdict(True, *find_flaws(first, second, overlay))

    verdicts = []
    for position, (first, second) in zip(positions, pairs[positions].tolist(), strict=True):
        beat(in_hand := range(position, position + 1), reading=True)
        while first not in contents or second not in contents:
            contents.update([next(arriving)])
        beat(in_hand)
        try:
            verdicts.append(judge(evidence(first), evidence(second)))
        except ImageError:
            verdicts.append(UNREADABLE)
    return verdicts
