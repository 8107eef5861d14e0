"""Compare iris codes by masked Hamming distance, and test the result against chance (Daugman, 2004 and 2007)."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numba.extending import intrinsic
from numpy.typing import NDArray

from imshard.features.identities.iris import PLANES
from imshard.features.identities.unwrapping import ANGLES

Codes = NDArray[np.uint8]

TURN = 15
"""Steps of rotation that are tried each way: 21 degrees."""
FREEDOM = 249
"""The independent bits in a comparison of two different irises, as Daugman measured them on real eyes."""
TYPICAL_OVERLAP = 0.6
"""The share of a code that a comparison with that many independent bits is taken to use."""

_WORDS = ANGLES // 8
_MASK = PLANES * _WORDS
_TYPICAL_BITS = TYPICAL_OVERLAP * PLANES * 8 * ANGLES
_CACHED_CODES = 256


def distances(queries: Codes, gallery: Codes, *, turn: int = TURN) -> NDArray[np.float32]:
    """(queries, gallery) shares of the bits valid in both codes that disagree, at the best rotation.

    A comparison of fewer bits than is typical strays further by chance, so its result is drawn towards 0.5 in
    proportion. Codes with no valid bit in common are at 0.5.
    """
    planes = queries.reshape(len(queries), PLANES + 1, ANGLES)
    turned = np.stack([np.roll(planes, step, axis=2) for step in range(-turn, turn + 1)], axis=1)
    words = turned.reshape(len(queries), 2 * turn + 1, _MASK * 8 + ANGLES).view(np.uint64)
    result = np.empty((len(queries), len(gallery)), np.float32)
    _compare(words, np.ascontiguousarray(gallery).view(np.uint64), result)
    return result


@lru_cache(maxsize=64)
def threshold(false_match_rate: float, gallery: int = 1) -> float:
    """The distance below which a stranger comes to any of `gallery` codes with at most this probability.

    Different irises disagree like FREEDOM tossed coins, and each rotation of each code is another try.
    """
    allowed = false_match_rate / (max(gallery, 1) * (2 * TURN + 1)) * 2**FREEDOM
    heads = ways = 0
    while (ways := ways + math.comb(FREEDOM, heads)) <= allowed:
        heads += 1
    return max(heads - 1, 0) / FREEDOM


def _count_ones(typing_context: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


count_ones: Any = intrinsic(_count_ones)


@njit(cache=True, nogil=True, fastmath=True)
def _compare(turned: NDArray[np.uint64], gallery: NDArray[np.uint64], result: NDArray[np.float32]) -> None:
    counts = np.empty(turned.shape[1], np.int64)
    for start in range(0, len(gallery), _CACHED_CODES):
        for query in range(len(turned)):
            for row in range(start, min(start + _CACHED_CODES, len(gallery))):
                for turn in range(len(counts)):
                    counts[turn] = _count_bits(turned[query, turn], gallery[row])
                result[query, row] = _least_distance(counts)


@njit(inline="always")
def _count_bits(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> np.uint64:
    """Valid cells in the high half of one word and disagreeing bits in the low half, so that one sum serves both."""
    total = np.uint64(0)
    for word in range(_WORDS):
        valid = first[_MASK + word] & second[_MASK + word]
        total += count_ones(valid) << np.uint64(32)
        for plane in range(PLANES):
            total += count_ones((first[plane * _WORDS + word] ^ second[plane * _WORDS + word]) & valid)
    return total


@njit(inline="always")
def _least_distance(counts: NDArray[np.int64]) -> float:
    """0.5 - (0.5 - differing / bits) * min(1, sqrt(bits / typical)), at its least."""
    most = np.float32(-1)
    for count in counts:
        bits = np.float32((count >> 32) * PLANES)
        lead = bits / np.float32(2) - np.float32(count & 0xFFFFFFFF)
        most = max(most, lead * abs(lead) / max(bits * max(bits, np.float32(_TYPICAL_BITS)), np.float32(1)))
    return 0.5 - math.copysign(math.sqrt(abs(most)), most)
