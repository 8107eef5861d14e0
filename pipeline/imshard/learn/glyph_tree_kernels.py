"""Growing and searching the recognition tree. Patterns are rows of 64-bit words, a bit a pixel."""

import heapq
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

# The columns of a node. A leaf's PIXEL is -1. A split node keeps the PATTERN that it had as a leaf,
# which stands for its branch; its two children lie side by side from CHILDREN, the one without the pixel first.
PIXEL, CHILDREN, PATTERN, VISITS = range(4)
# The columns of a tally. A pattern's first tally has the pattern's number, and the rest follow by NEXT.
LABEL, COUNT, NEXT = range(3)


@intrinsic
def _ones(context: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@numba.njit(cache=True, nogil=True, inline="always")
def _bit(pattern: NDArray[np.uint64], pixel: int) -> int:
    return np.int64((pattern[pixel >> 6] >> np.uint64(pixel & 63)) & np.uint64(1))  # type: ignore[return-value]


@numba.njit(cache=True, nogil=True, inline="always")
def _distance(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> int:
    total = 0
    for word in range(len(first)):
        total += _ones(first[word] ^ second[word])  # type: ignore[call-arg]
    return total


@numba.njit(cache=True, nogil=True)
def _split_pixel(old: NDArray, new: NDArray, order: NDArray, inked: NDArray, seen: int, balanced: bool) -> int:
    """A pixel where two patterns differ, or -1: the first in `order`, or the one inked most nearly half the time."""
    best = -1
    for pixel in order:
        if _bit(old, pixel) != _bit(new, pixel):
            if not balanced:
                return int(pixel)
            if best < 0 or abs(2 * inked[pixel] - seen) < abs(2 * inked[best] - seen):
                best = pixel
    return best


@numba.njit(cache=True, nogil=True)
def _count(tallies: NDArray, pattern: int, label: int, spare: int) -> None:
    tally = pattern
    while tallies[tally, LABEL] != label and tallies[tally, NEXT]:
        tally = tallies[tally, NEXT]
    if tallies[tally, LABEL] != label:
        tallies[tally, NEXT], tallies[spare, LABEL], tally = spare, label, spare
    tallies[tally, COUNT] += 1


@numba.njit(cache=True, nogil=True)
def grow(
    nodes: NDArray,
    patterns: NDArray,
    tallies: NDArray,
    inked: NDArray,
    used: int,
    first: int,
    labels: NDArray,
    order: NDArray,
    balanced: bool,
) -> int:
    """Learn the patterns from number `first` on, one for each label, and return how many nodes are now `used`."""
    for number in range(first, first + len(labels)):
        new, label = patterns[number], labels[number - first]
        for pixel in range(len(inked)):
            inked[pixel] += _bit(new, pixel)
        if not used:
            nodes[0, PIXEL], used = -1, 1
            tallies[0, LABEL] = label
        node = 0
        while nodes[node, PIXEL] >= 0:
            nodes[node, VISITS] += 1
            node = nodes[node, CHILDREN] + _bit(new, nodes[node, PIXEL])
        old = nodes[node, PATTERN]
        pixel = _split_pixel(patterns[old], new, order, inked, number + 1, balanced)
        if pixel < 0:
            _count(tallies, old, label, number)
        else:
            side = _bit(new, pixel)
            nodes[used + 1 - side] = nodes[node]
            nodes[used + side, PIXEL], nodes[used + side, PATTERN], nodes[used + side, VISITS] = -1, number, 1
            nodes[node, PIXEL], nodes[node, CHILDREN] = pixel, used
            tallies[number, LABEL], tallies[number, COUNT] = label, 1
            used += 2
        nodes[node, VISITS] += 1
    return used


@numba.njit(cache=True, nogil=True)
def _search(nodes: NDArray, patterns: NDArray, query: NDArray, budget: int, tolerance: int) -> list[tuple[int, int]]:
    """The distance and number of each pattern met on the way to at most `budget` leaves."""
    met = [(_distance(query, patterns[0]), 0)]
    waiting = [(met[0][0], 0, 0)]
    for _ in range(budget):
        distance, _, node = heapq.heappop(waiting)
        while nodes[node, PIXEL] >= 0:
            side = _bit(query, nodes[node, PIXEL])
            taken, other = nodes[node, CHILDREN] + side, nodes[node, CHILDREN] + 1 - side
            # One child has its parent's pattern, so each step costs one comparison.
            turned = nodes[taken, PATTERN] != nodes[node, PATTERN]
            fresh = nodes[taken if turned else other, PATTERN]
            met.append((_distance(query, patterns[fresh]), fresh))
            heapq.heappush(waiting, (distance if turned else met[-1][0], -nodes[other, VISITS], other))
            distance, node = met[-1][0] if turned else distance, taken
        if distance <= tolerance:
            return [(distance, nodes[node, PATTERN])]
        if not waiting:
            break
    return met


@numba.njit(cache=True, nogil=True)
def votes(
    nodes: NDArray, patterns: NDArray, tallies: NDArray, queries: NDArray, classes: int, budget: int, tolerance: int
) -> NDArray[np.float64]:
    """(queries, classes) shares. A pattern's vote fades as its distance passes that of the nearest."""
    shares = np.zeros((len(queries), classes))
    for row in range(len(queries)):
        met = _search(nodes, patterns, queries[row], budget, tolerance)
        nearest = min(met)[0]
        for distance, tally in met:
            excess = (distance - nearest) / (0.05 * nearest + 0.5)
            while excess < 16:
                shares[row, tallies[tally, LABEL]] += np.exp(-excess) * tallies[tally, COUNT]
                tally = tallies[tally, NEXT]
                if not tally:
                    break
        shares[row] /= shares[row].sum()
    return shares
