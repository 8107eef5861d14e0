"""Write and read a store's files. Nothing is returned that has not passed its checksum."""

import mmap
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from imshard.errors import StoreError, unless_damaged
from imshard.store.backends import Chunks, LocalObjects, open_objects
from imshard.store.locations import absolute, is_remote, to_native
from imshard.store.records import Array, File, fingerprint
from imshard.system.environment import cache_folder
from imshard.system.whole_files import whole_file

Item = TypeVar("Item")
Result = TypeVar("Result")

_READS_AHEAD = 128
_SPARSE = ".sparse"
_REPETITIVE = ("container", "status", "reason", "format", "kind", "author", "value", "entry")


class Store:
    """The files at one location. With `cached`, those of a remote store are kept on the local disk."""

    def __init__(self, location: str, *, cached: bool = False) -> None:
        self.location = absolute(location)
        self.objects = open_objects(self.location)
        self.remote = is_remote(self.location)
        self.cached = cached and self.remote

    def new_folder(self, kind: str, generation: int) -> str:
        """A name that nobody else writes under. `generation` is the snapshot that the writer hopes to publish."""
        return f"{kind}/{generation:08d}-{secrets.token_hex(8)}"

    def new_try(self, shard: str) -> str:
        """A folder for one attempt at a shard, which another worker may be attempting too."""
        return f"{shard}/{secrets.token_hex(4)}"

    @contextmanager
    def access(self, verb: str, name: str) -> Iterator[None]:
        """Turn a failure of the disk or the network into an error that names the file."""
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) and verb == "read":
                raise self.damaged(name, "is missing") from None
            raise StoreError(f"Cannot {verb} {self.location}/{name}: {error.strerror or error}.") from error

    def each(self, items: Iterable[Item], read: Callable[[Item], Result]) -> Iterator[Result]:
        """Read something small for each item, in order, overlapping the waits of a remote store."""
        if not self.remote:
            yield from map(read, items)
            return
        with ThreadPoolExecutor(16) as pool:
            for batch in iter(partial(_batch, iter(items)), []):
                yield from pool.map(read, batch)

    def damaged(self, name: str, problem: str = "is damaged or is another file") -> StoreError:
        return StoreError(
            f"{self.location}/{name} {problem}. Restore it from a backup, or run `imshard check --repair`."
        )

    def write(self, name: str, chunks: Chunks) -> File:
        checksum, size = xxhash.xxh3_64(), 0

        def counted() -> Iterator[bytes | memoryview]:
            nonlocal size
            for chunk in chunks:
                checksum.update(chunk)
                size += len(chunk)
                yield chunk

        with self.access("write", name):
            self.objects.put(name, counted())
        return File(name=name, size=size, checksum=checksum.hexdigest())

    def read(self, file: File) -> bytes:
        if self.cached:
            return bytes(self._map(file))
        with self.access("read", file.name):
            content = self.objects.get(file.name)
        if xxhash.xxh3_64_hexdigest(content) != file.checksum:
            raise self.damaged(file.name)
        return content

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        """For a caller with checksums of its own."""
        with self.access("read", name):
            return self.objects.get_range(name, start, stop)

    def verify(self, file: File) -> None:
        """Raise StoreError unless the store's own copy of the file is whole."""
        checksum = xxhash.xxh3_64()
        with self.access("read", file.name):
            for chunk in self.objects.stream(file.name):
                checksum.update(chunk)
        if checksum.hexdigest() != file.checksum:
            raise self.damaged(file.name)

    def write_table(self, name: str, table: pa.Table) -> File:
        return self.write(f"{name}.parquet", [parquet_bytes(table)])

    def read_table(self, file: File, columns: Sequence[str] | None = None) -> pa.Table:
        return parquet_table(self.read(file), columns)

    def read_any(self, copies: Sequence[File]) -> bytes:
        """The first copy that is whole."""
        for file in copies[:-1]:
            with unless_damaged():
                return self.read(file)
        return self.read(copies[-1])

    def read_any_table(self, copies: Sequence[File]) -> pa.Table:
        return parquet_table(self.read_any(copies))

    def write_twice(self, generation: int, name: str, content: bytes) -> tuple[File, ...]:
        """Two copies in two folders, of something that cannot be worked out again."""
        folders = (self.new_folder(kind, generation) for kind in ("segments", "tables"))
        return tuple(self.write(f"{folder}/{name}", [content]) for folder in folders)

    def write_array(self, name: str, values: NDArray[Any]) -> Array:
        return self.write_blocks(name, [values], values.dtype.name, values.shape)

    def write_blocks(self, name: str, blocks: Iterable[NDArray[Any]], dtype: str, shape: tuple[int, ...]) -> Array:
        """Write an array from consecutive blocks of rows, holding one at a time."""
        chunks = (np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data for block in blocks)
        array = Array(chunk=self.write(f"{name}.zarr/c{'.0' * len(shape)}", chunks), dtype=dtype, shape=shape)
        metadata_name, metadata = array.metadata()
        self.write(metadata_name, [metadata])
        return array

    def read_array(self, array: Array) -> NDArray[Any]:
        return np.frombuffer(self.read(array.chunk), array.dtype).reshape(array.shape)

    def map_array(self, array: Array) -> NDArray[Any]:
        """A read-only memory map, or from a remote store that is not `cached` a copy in memory."""
        if self.remote and not self.cached:
            return self.read_array(array)
        return np.frombuffer(self._map(array.chunk), array.dtype).reshape(array.shape)

    def write_arrays(self, folder: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, Array]:
        return {name: self.write_array(f"{folder}/{name}", np.asarray(values)) for name, values in arrays.items()}

    def read_arrays(self, arrays: Mapping[str, Array]) -> dict[str, NDArray[Any]]:
        return {name: self.read_array(array) for name, array in arrays.items()}

    def is_cached(self, file: File) -> bool:
        return (self._cache().root / _cached_name(file)).exists()

    def trim_cache(self, wanted: Iterable[File]) -> None:
        """Delete local copies of any other files. A reader that still needs one fetches it again."""
        cache, keep = self._cache(), set(map(_cached_name, wanted))
        for entry in cache.list(""):
            if entry.name.removesuffix(_SPARSE) not in keep and not entry.name.endswith(".tmp"):
                cache.delete(entry.name)

    def _cache(self) -> LocalObjects:
        return LocalObjects(cache_folder() / "stores" / fingerprint(self.location))

    def open_sparse(self, file: File) -> IO[bytes]:
        """The file itself, or for a remote store one of its size, to be filled in as it is needed.

        Unless the store is `cached` that has no name, so workers keep nothing on their disks between tasks.
        """
        if not self.remote:
            return self._open(file)
        path = self._cache().root / f"{_cached_name(file)}{_SPARSE}"
        self._cache().root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.cached:
            path.parent.mkdir(exist_ok=True)
            sparse: IO[bytes] = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")  # noqa: SIM115
        else:
            sparse = tempfile.TemporaryFile(dir=self._cache().root)  # noqa: SIM115  The caller closes either.
        sparse.truncate(file.size)
        return sparse

    def _open(self, file: File) -> IO[bytes]:
        if not self.remote:
            return Path(to_native(self.location), file.name).open("rb")
        cache = self._cache()
        with suppress(FileNotFoundError):
            return (cache.root / _cached_name(file)).open("rb")
        cache.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with whole_file(cache.root / _cached_name(file)) as copy:
            copy.writelines(self.objects.stream(file.name))
            return open(os.dup(copy.fileno()), "rb")  # Still good if another process trims the cache meanwhile.

    def _map(self, file: File) -> Any:
        with self.access("read", file.name), self._open(file) as opened:
            content = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) if opened.seek(0, os.SEEK_END) else b""
        if len(content) != file.size or xxhash.xxh3_64_hexdigest(content) != file.checksum:
            if self.remote:  # So that the next read is fresh.
                self._cache().delete(_cached_name(file))
            raise self.damaged(file.name)
        return content


def _batch(items: Iterator[Item]) -> list[Item]:
    return list(islice(items, _READS_AHEAD))


def _cached_name(file: File) -> str:
    return f"{file.name.partition('/')[0]}/{file.checksum}"


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    repetitive = [field.name for field in table.schema if field.name in _REPETITIVE]
    pq.write_table(table, sink, compression="zstd", use_dictionary=repetitive, write_statistics=False)
    return bytes(sink.getvalue())


def parquet_table(content: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(columns, use_threads=False)
