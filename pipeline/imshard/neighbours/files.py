"""Files of an index that is used alone, outside a store."""

import mmap
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import numpy as np
import xxhash
from numpy.lib import format as npy
from numpy.typing import NDArray

from imshard.errors import StoreError
from imshard.neighbours.rows import Rows, blocks
from imshard.system.whole_files import whole_file

# A saved index is MAGIC and then .npy records, each aligned for mapping. The first holds the names of the others.
# It ends with the XXH3 of all that.
MAGIC = b"imshard index 1\n"
ALIGNMENT = 64


def spill(halves: Iterable[NDArray], width: int) -> NDArray:
    """Join float16 blocks in a nameless temporary file, whose pages the system can drop when memory is short."""
    with tempfile.TemporaryFile() as file:
        file.writelines(block.data for block in halves)
        file.flush()
        return np.frombuffer(_map(file), np.float16).reshape(-1, width)


def write(path: Path, arrays: Mapping[str, Rows]) -> None:
    """Replace `path` in one step, so that an index already mapped from it is not disturbed."""
    try:
        with whole_file(path.parent.resolve(strict=True) / path.name) as file:
            file.write(MAGIC)
            for array in np.array(list(arrays)), *arrays.values():
                file.write(bytes(-file.tell() % ALIGNMENT))
                first = array[:1]
                header = {"descr": npy.dtype_to_descr(first.dtype), "fortran_order": False, "shape": tuple(array.shape)}
                npy.write_array_header_1_0(file, header)
                file.writelines(array[block].tobytes() for block in blocks(array.shape[0], max(1, first.size)))
            file.flush()
            file.write(xxhash.xxh3_64_digest(_map(file)))
    except OSError as error:
        raise StoreError(f"Cannot save the index as {path}: {error.strerror}.") from error


def read(path: Path) -> dict[str, NDArray]:
    """Map the arrays that `write` saved, read-only."""
    try:
        with path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise StoreError(f"{path} was not written by VectorIndex.save.")
            contents = _map(file)
            if xxhash.xxh3_64_digest(memoryview(contents)[:-8]) != contents[-8:]:
                raise ValueError("its checksum differs")
            return {str(name): _next_array(file, contents) for name in _next_array(file, contents)}
    except OSError as error:
        raise StoreError(f"Cannot open the index {path}: {error.strerror}.") from error
    except (ValueError, TypeError) as error:
        raise StoreError(f"The index {path} is cut short or damaged ({error}). Build it again.") from error


def _next_array(file: IO[bytes], contents: mmap.mmap) -> NDArray:
    file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR)
    npy.read_magic(file)
    shape, _, dtype = npy.read_array_header_1_0(file)
    array = np.frombuffer(contents, dtype, int(np.prod(shape)), file.tell()).reshape(shape)
    file.seek(array.nbytes, os.SEEK_CUR)
    return array


def _map(file: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
