"""What a sandbox does with suspected copies: open both files again and compare them."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.errors import ImageError
from imshard.execution.sandbox import Beat
from imshard.images.decode import Picture
from imshard.images.reading import read_members
from imshard.retrieval.copies import Evidence, is_copy

_HELD = 16


def compare_pairs(beat: Beat, members: pa.Table, pairs: NDArray[np.int64], limits: Limits) -> list[bool | None]:
    """For each pair of positions in `members`, whether they are copies; None if either has changed or gone."""
    contents = []
    for content in read_members(members, limits):
        beat(range(len(members)))
        contents.append(content)

    @lru_cache(_HELD)
    def evidence(position: int) -> Evidence:
        content = contents[position]
        if isinstance(content, ImageError) or xxhash.xxh3_128_digest(content) != members["digest"][position].as_py():
            raise ImageError("changed or unreadable")
        return Evidence.of(Picture(content, max_pixels=limits.max_pixels))

    verdicts: list[bool | None] = []
    for first, second in pairs.tolist():
        beat(range(len(members)))
        try:
            verdicts.append(bool(is_copy(evidence(first), evidence(second))))
        except ImageError:
            verdicts.append(None)
    return verdicts
