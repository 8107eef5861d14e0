"""Lays out the codes as FAISS scans them, in one array of bytes that it can read in place from a memory map.

The bytes are FAISS's file form of `ArrayInvertedLists`, the one kind of list that it reads without copying: a header,
then each list's codes and int64 rows. Fast scan takes codes in interleaved blocks of 32, so each list is padded to
whole blocks with the row -1, which every search excludes.
"""

# FAISS's type stubs omit its pointer interface.
# mypy: disable-error-code="attr-defined, call-arg, call-overload, union-attr"

import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache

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


def attach(index: faiss.IndexIVFPQFastScan, packed: NDArray, sizes: NDArray) -> faiss.IndexIVFPQFastScan:
    """An index like the empty one given, which scans the codes in `packed`."""
    header, length = _header(sizes, index.code_size)
    if len(sizes) != index.nlist or len(packed) != length or not np.array_equal(packed[: len(header)], header):
        raise StoreError("The index's lists are damaged, or belong to another index. Build it again.")
    return _trusted_way()(index, packed, sizes)


@cache
def _trusted_way() -> Callable[..., faiss.IndexIVFPQFastScan]:
    """The layout is private to FAISS and may change with any version, so a way is used only if it passes a trial."""
    for way in (_in_place, _rebuilt):
        with suppress(AttributeError, RuntimeError, TypeError):
            if _finds_known_codes(way):
                return way
    raise StoreError(f"FAISS {faiss.__version__} cannot scan imshard's index. Install another version of faiss-cpu.")


def _finds_known_codes(way: Callable[..., faiss.IndexIVFPQFastScan]) -> bool:
    """Digits stand for points on a circle, so that each row's own points score highest with it."""
    count, digits, random = 3 * BLOCK + 5, 16, np.random.default_rng(0)
    circle = np.exp(2j * np.pi * np.arange(16) / 16).astype(np.complex64)
    centroids = faiss.IndexFlatIP(2 * digits)
    centroids.add(np.zeros((2, 2 * digits), np.float32))
    index = faiss.IndexIVFPQFastScan(centroids, 2 * digits, 2, digits, 4, faiss.METRIC_INNER_PRODUCT)
    faiss.copy_array_to_vector(np.tile(circle, digits).view(np.float32), index.pq.centroids)
    index.by_residual = index.is_trained = True
    values, lists = random.integers(16, size=(count, digits), dtype=np.uint8), np.arange(count) % 2
    index = way(index, pack(lists, values[:, 0::2] | values[:, 1::2] << 4, np.bincount(lists)), np.bincount(lists))
    parameters = faiss.SearchParametersIVF(nprobe=2, sel=NOT_PADDING)
    scores, rows = index.search(circle[values].view(np.float32), 1, params=parameters)
    return np.array_equal(rows.ravel(), np.arange(count)) and np.allclose(scores, digits, atol=0.1)


def _in_place(index: faiss.IndexIVFPQFastScan, packed: NDArray, sizes: NDArray) -> faiss.IndexIVFPQFastScan:
    owner, packed = packed, getattr(packed, "unverified", packed)
    if packed.ctypes.data % ALIGNMENT:
        packed, misplaced = _aligned_bytes(len(packed)), packed
        packed[:] = misplaced
    content = packed[_lead(len(sizes)) :]
    index.replace_invlists(
        faiss.read_InvertedLists(faiss.ZeroCopyIOReader(faiss.swig_ptr(content), len(content))), True
    )
    index.ntotal = int(sizes.sum())
    index.referenced_objects += [owner, packed]
    return index


def _rebuilt(index: faiss.IndexIVFPQFastScan, packed: NDArray, sizes: NDArray) -> faiss.IndexIVFPQFastScan:
    """Hand FAISS the plain codes, for it to lay out in memory in its own way."""
    plain = faiss.IndexIVFPQ(index.quantizer, index.d, index.nlist, index.pq.M, 4, index.metric_type)
    plain.pq, plain.is_trained, plain.ntotal = index.pq, True, int(sizes.sum())
    width = index.code_size
    for number, content in enumerate(np.split(np.asarray(packed), bounds(sizes, width))[1:-1]):
        codes, rows = np.split(content, [len(content) // (width + 8) * width])
        codes, rows = _plain_codes(codes, width), rows.copy().view(np.int64)
        plain.invlists.add_entries(number, int(sizes[number]), faiss.swig_ptr(rows), faiss.swig_ptr(codes))
    rebuilt = faiss.IndexIVFPQFastScan(plain)
    rebuilt.referenced_objects = [index, plain]
    return rebuilt


def bounds(sizes: NDArray, code_bytes: int) -> NDArray:
    """Where each list starts in the packed bytes, and where the last ends."""
    return np.cumsum([len(_header(sizes, code_bytes)[0]), *(sizes + -sizes % BLOCK) * (code_bytes + 8)])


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


def _plain_codes(interleaved: NDArray, code_bytes: int) -> NDArray:
    """The inverse of `_interleave`."""
    low, high = np.split(interleaved.reshape(-1, code_bytes, BLOCK), 2, axis=-1)
    columns = np.concatenate([low & 15 | high << 4, low >> 4 | high & 240], axis=-1)
    return np.ascontiguousarray(columns[..., np.argsort([*LANES, *LANES + 16])].transpose(0, 2, 1))


def _aligned_bytes(length: int) -> NDArray:
    room = np.empty(length + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:length]
