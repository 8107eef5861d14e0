"""The inner loops of `pruning`, which explains the bounds."""

from typing import Any

import numpy as np
from llvmlite.ir import FunctionType
from numba import njit
from numba.extending import intrinsic
from numpy.typing import NDArray

FAR = 1e37  # Stands for infinity, which fast arithmetic may not meet.


def _smaller(typing_context: Any, first: Any, second: Any) -> Any:
    """`min` of two floats as LLVM's own operation. A loop over it becomes vector code; one over `min` does not."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        operation = builder.module.declare_intrinsic("llvm.minnum", [kind], FunctionType(kind, [kind, kind]))
        return builder.call(operation, values, fastmath=("fast",))

    return first(first, first), generate


smaller: Any = intrinsic(_smaller)


@njit(cache=True, nogil=True, fastmath=True)
def squared_distance(rows: NDArray, row: int, centres: NDArray, centre: int) -> float:
    total = rows.dtype.type(0)
    for column in range(rows.shape[1]):
        gap = rows[row, column] - centres[centre, column]
        total += gap * gap
    return total


@njit(cache=True, nogil=True)
def triage(
    rows: NDArray,
    centres: NDArray,
    drifts: NDArray,
    floors: NDArray,
    margin: float,
    measure: bool,
    state: tuple[NDArray, NDArray, NDArray, NDArray],
    levels: NDArray,
) -> None:
    """Carry the bounds over to the moved centres, and give each row the lowest level that settles it."""
    labels, own, upper, lower = state
    for row in range(len(rows)):
        upper[row] += drifts[labels[row]]
        if measure or lower[row] - floors[0] <= upper[row]:
            own[row] = squared_distance(rows, row, centres, labels[row])
            upper[row] = np.sqrt(own[row]) * (1 + margin)
        level = 0
        while level < len(floors) - 1 and lower[row] - floors[level] <= upper[row]:
            level += 1
        lower[row] -= floors[level]
        levels[row] = level


@njit(cache=True, nogil=True)
def list_flags(flags: NDArray, words: NDArray, places: NDArray) -> int:
    """Write the places of the few set flags and count them. `words` views the flags eight at a time."""
    count = 0
    for word in range(len(words)):
        if words[word]:
            for place in range(8 * word, 8 * word + 8):
                places[count] = place
                count += flags[place]
    return count


@njit(cache=True, nogil=True, fastmath=True)
def settle(
    rows: NDArray,
    chosen: NDArray,
    products: NDArray,
    offsets: NDArray,
    bases: NDArray,
    centres: NDArray,
    order: NDArray,
    margin: float,
    state: tuple[NDArray, NDArray, NDArray, NDArray],
) -> None:
    """Find the nearest centre of each chosen row. Ties go to the lower label.

    `products[i, j] + offsets[j] + bases[chosen[i]]` is at most the squared distance to centre `order[j]`.
    """
    labels, own, upper, lower = state
    number = products.dtype.type
    far, count = number(FAR), products.shape[1]
    flags = np.zeros((count + 7) // 8 * 8, np.uint8)
    words, rivals = flags.view(np.uint64), np.empty(len(flags) + 1, np.uint32)
    for place in range(len(chosen)):
        row = chosen[place]
        start, base = labels[row], bases[row]
        if start < 0:
            least = far
            for rank in range(count):
                least = smaller(least, products[place, rank] + offsets[rank])
            rank = 0
            while rank < count - 1 and products[place, rank] + offsets[rank] > least:
                rank += 1
            start = order[rank]
            own[row] = squared_distance(rows, row, centres, start)
        label, best = start, own[row]
        limit, least = number(best - base), far
        for rank in range(count):
            bound = products[place, rank] + offsets[rank]
            flags[rank] = bound <= limit
            least = smaller(least, far if bound <= limit else bound)
        second = least + base
        for rival in range(list_flags(flags, words, rivals)):
            rank = rivals[rival]
            if order[rank] == start:
                continue
            distance = products[place, rank] + offsets[rank] + base
            if distance <= best:
                distance = squared_distance(rows, row, centres, order[rank])
                if distance < best or (distance == best and order[rank] < label):
                    label, best, distance = order[rank], distance, best
            second = min(second, distance)
        labels[row], own[row], upper[row] = label, best, np.sqrt(best) * (1 + margin)
        lower[row] = min(lower[row], np.sqrt(max(second, 0)) * (1 - margin))


@njit(cache=True, nogil=True)
def move_rows(rows: NDArray, origin: NDArray, grid: float, before: NDArray, after: NDArray, sums: NDArray) -> None:
    """Move each row that changed label between the sums, which are taken about `origin`.

    Adding and removing `grid` rounds a value so that every sum is exact, whatever moves led to it.
    """
    values = np.empty(rows.shape[1])
    for row in range(len(rows)):
        old, new = before[row], after[row]
        if old == new:
            continue
        for column in range(len(values)):
            values[column] = (rows[row, column] - origin[column] + grid) - grid
        for column in range(len(values)):
            sums[new, column] += values[column]
        if old >= 0:
            for column in range(len(values)):
                sums[old, column] -= values[column]
