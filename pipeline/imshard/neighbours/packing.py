"""Lays out the codes as FAISS scans them, in one array of bytes that it can read in place from a memory map.

The bytes are FAISS's file form of `ArrayInvertedLists`, the one kind of list that it reads without copying: a header,
then each list's codes and int64 rows. Fast scan takes codes in interleaved blocks of 32, so each list is padded to
whole blocks with the row -1, which every search excludes.
"""

# FAISS's type stubs omit its pointer interface.
# mypy: disable-error-code="attr-defined"

import struct

import faiss
import numpy as np
from numpy.typing import NDArray

from imshard.errors import StoreError

BLOCK = 32
ALIGNMENT = 32
NOT_PADDING = faiss.IDSelectorRange(0, 2**62)
# Byte i of a block's half holds the digits of two rows, in this order.
LANES = np.arange(16).reshape(2, 8).T.ravel()


def pack(lists: NDArray, codes: NDArray, sizes: NDArray) -> NDArray:
    """uint8 (bytes,) from each row's list (n,), its code (n, code_bytes), and the rows in each list."""
    header, length = _header(sizes, codes.shape[1])
    packed = _aligned_bytes(length)
    packed[: len(header)] = header
    start = len(header)
    for members in np.split(np.argsort(lists, kind="stable"), np.cumsum(sizes)[:-1]):
        rows = np.full(len(members) + -len(members) % BLOCK, -1, np.int64)
        rows[: len(members)] = members
        for part in _interleave(codes[rows]), rows.view(np.uint8):
            packed[start : start + len(part)] = part
            start += len(part)
    return packed


def attach(index: faiss.IndexIVFPQFastScan, packed: NDArray, sizes: NDArray) -> None:
    """Make `index` scan `packed` where it lies."""
    header, length = _header(sizes, index.code_size)
    if len(sizes) != index.nlist or len(packed) != length or not np.array_equal(packed[: len(header)], header):
        raise StoreError("The index's lists are damaged, or belong to another index. Build it again.")
    if packed.ctypes.data % ALIGNMENT:
        packed, misplaced = _aligned_bytes(length), packed
        packed[:] = misplaced
    start = _lead(len(sizes))
    lists = faiss.read_InvertedLists(faiss.ZeroCopyIOReader(faiss.swig_ptr(packed[start:]), length - start))
    index.replace_invlists(lists, True)
    index.ntotal = int(sizes.sum())
    index.referenced_objects.append(packed)


def _lead(list_count: int) -> int:
    """Zeros before the header, so that the codes after it are aligned."""
    return -8 * list_count % ALIGNMENT


def _header(sizes: NDArray, code_bytes: int) -> tuple[NDArray, int]:
    """The header, and the length of the whole array."""
    padded = (sizes + -sizes % BLOCK).astype("<u8")
    fixed = struct.pack("<4sQQ4sQ", b"ilar", len(sizes), code_bytes, b"full", len(sizes))
    header = np.frombuffer(bytes(_lead(len(sizes))) + fixed + padded.tobytes(), np.uint8)
    return header, len(header) + int(padded.sum()) * (code_bytes + 8)


def _interleave(codes: NDArray) -> NDArray:
    columns = codes.reshape(-1, BLOCK, codes.shape[1]).transpose(0, 2, 1)
    first, second = columns[..., LANES], columns[..., LANES + 16]
    return np.concatenate([first & 15 | second << 4, first >> 4 | second & 240], axis=-1).ravel()


def _aligned_bytes(length: int) -> NDArray:
    room = np.empty(length + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:length]
