"""Rows of vectors: scaling and checking them, reading them in blocks, and converting between float32 and float16."""

# FAISS's type stubs omit its pointer interface.
# mypy: disable-error-code="attr-defined"

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from imshard.errors import UsageError

BLOCK_VALUES = 1 << 20  # A block of float32 then stays in the processor's cache.
SHORTEST, LONGEST = 0.98, 1.02  # Squared lengths. They admit rows that were normalised in half precision.


class Rows(Protocol):
    """An array, a memory map or a reader. It is indexed only by a slice or by a 1-D array of row numbers."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Any: ...


def blocks(count: int, width: int) -> Iterator[slice]:
    """Cut `count` rows of `width` values into slices of bounded size."""
    step = max(1, BLOCK_VALUES // width)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def too_many(count: int, width: int) -> bool:
    """Whether `blocks` would give more than one slice."""
    return count > 1 and count * width > BLOCK_VALUES


def join(results: Iterable[tuple[NDArray, ...]]) -> tuple[NDArray, ...]:
    """Concatenate the blocks' results, field by field."""
    return tuple(np.concatenate(field) for field in zip(*results, strict=True))


def unit_rows(array: ArrayLike, *, dtype: DTypeLike = np.float32) -> NDArray:
    """One row (d,), or rows (..., d), scaled to length 1, as `dtype`. A row of zeros stays zero."""
    rows = np.asarray(array)
    rows = rows.astype(np.result_type(rows.dtype, dtype), copy=False)
    lengths = np.sqrt(np.vecdot(rows, rows))[..., None]
    return (rows / np.where(lengths > 0, lengths, 1)).astype(dtype, copy=False)


def checked_unit_rows(values: ArrayLike, name: str, *, width: int | None = None, first_row: int = 0) -> NDArray:
    """Return `values` as contiguous float32 (n, d), or say which row is not a unit vector of this width."""
    try:
        rows = np.ascontiguousarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from error
    if rows.ndim == 1:
        rows = rows[None]
    if rows.ndim != 2:
        raise UsageError(f"{name} must have the shape (rows, dimensions), not {rows.shape}.")
    if width is not None and rows.shape[1] != width:
        raise UsageError(f"{name} have {rows.shape[1]} dimensions, but the index has {width}.")
    for row, squared_length in enumerate(np.vecdot(rows, rows).tolist()):  # For one query, half NumPy's time.
        if SHORTEST <= squared_length <= LONGEST:
            continue
        if not np.isfinite(rows[row]).all():
            raise UsageError(f"Row {first_row + row} of the {name} holds NaN or infinity.")
        raise UsageError(
            f"Row {first_row + row} of the {name} has length {np.linalg.norm(rows[row]):.4g}, not 1. "
            "Divide each row by its length."
        )
    return rows


def gather(vectors: Rows, rows: NDArray) -> NDArray:
    """These rows of the float16 `vectors`, as float32."""
    # take() copies rows three times as fast as indexing does, but would first copy the whole of a strided array.
    plain = isinstance(vectors, np.ndarray) and vectors.flags.c_contiguous and vectors.flags.aligned
    return widen(vectors.take(rows, axis=0) if plain else vectors[rows])


def widen(halves: NDArray) -> NDArray:
    """float16 to float32, several times faster than NumPy's cast."""
    import faiss

    halves = np.ascontiguousarray(halves, np.float16)
    singles = np.empty(halves.shape, np.float32)
    faiss.fp16_to_fp32(halves.size, faiss.swig_ptr(halves.view(np.uint16)), faiss.swig_ptr(singles))
    return singles


def narrow(singles: NDArray) -> NDArray:
    """float32 (n, d) to float16, rounded as NumPy's cast rounds and several times faster."""
    import faiss

    return (
        faiss.ScalarQuantizer(singles.shape[1], faiss.ScalarQuantizer.QT_fp16).compute_codes(singles).view(np.float16)
    )
