"""Tar files, plain or gzipped. In a WebDataset shard, `x.cls` is the label of the image `x.jpg`."""

import gzip
import tarfile
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from imshard.config import Limits
from imshard.errors import ImageError
from imshard.sources.containers.base import Container
from imshard.sources.listing import ListingBuilder
from imshard.sources.names import judge_path
from imshard.sources.stretches import Listed

_LABEL_BYTES = 1024


class Tar(Container):
    def __init__(self, location: str, limits: Limits) -> None:
        super().__init__(location, limits)
        self._stream: Any = gzip.GzipFile(fileobj=self.file) if location.lower().endswith("gz") else self.file

    def members(self) -> Iterator[Listed]:
        entries: dict[str, tarfile.TarInfo] = {}
        labels: dict[str, str] = {}
        with tarfile.open(fileobj=self._stream, mode="r:") as archive:
            for entry in archive:
                if entry.isreg() and not entry.issparse():
                    name = entry.name.removeprefix("./")
                    entries[name] = entry  # As when unpacking, the last member of a name counts.
                    if name.endswith(".cls") and entry.size <= _LABEL_BYTES:
                        self._stream.seek(entry.offset_data)
                        labels[_sample(name)] = self._stream.read(entry.size).decode(errors="replace").strip()
            # tarfile takes a damaged or missing header for the end of the archive.
            self._stream.seek(archive.offset)
            if self._stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short or has a damaged header")
        listing = ListingBuilder()
        for name, entry in entries.items():
            self.add_named(listing, name, entry.offset_data, entry.size)
        images = [name for name in entries if _sample(name) in labels and judge_path(name)[0] is None]
        columns = {"path": [self.path_of(name) for name in images], "label": [labels[_sample(name)] for name in images]}
        yield Listed(listing.table(), pa.table(columns) if images else None)

    def read(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes | ImageError]:
        contents: list[bytes | ImageError] = []
        for offset, size in zip(offsets, sizes, strict=True):
            self._stream.seek(offset)
            contents.append(self._stream.read(size))
        return contents


def _sample(name: str) -> str:
    """WebDataset groups the files whose names agree up to the first dot."""
    folder, _, base = name.rpartition("/")
    return f"{folder}/{base.partition('.')[0]}"
