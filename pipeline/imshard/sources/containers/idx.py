"""IDX image files, as MNIST uses. Labels come from the `labels-idx1` file beside the `images-idx3` one."""

import gzip
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from imshard.errors import ImageError
from imshard.sources import stretches
from imshard.sources.containers.base import Container
from imshard.sources.listing import LISTING, joined_text, with_value
from imshard.sources.opening import read_file
from imshard.sources.stretches import Listed
from imshard.store.rows import conform

_IMAGES, _LABELS = struct.Struct(">4I"), struct.Struct(">2I")


class Idx(Container):
    @staticmethod
    def companion(location: str) -> str | None:
        beside, found = re.subn(r"images(.)idx3(?=-ubyte[^/]*$)", r"labels\1idx1", location)
        return beside if found else None

    @cached_property
    def _stream(self) -> Any:
        return gzip.GzipFile(fileobj=self.file) if self.location.lower().endswith(".gz") else self.file

    @cached_property
    def _shape(self) -> tuple[int, int, int]:
        self._stream.seek(0)
        magic, count, height, width = _IMAGES.unpack(self._stream.read(_IMAGES.size))
        if magic != 0x803 or not height * width:
            raise ValueError("it is not an IDX file of 8-bit images")
        return count, height, width

    def members(self) -> Iterator[Listed]:
        count, height, width = self._shape
        if self._stream.seek(0, 2) < _IMAGES.size + count * height * width:
            raise ValueError(f"it is too short for the {count:,} images that its header announces")
        labels = self._labels(count)
        for start in range(0, count, stretches.STRETCH_ROWS):
            numbers = pa.array(np.arange(start, min(count, start + stretches.STRETCH_ROWS)))
            listing = conform(pa.table({"path": joined_text(self.path_of(""), numbers), "offset": numbers}), LISTING)
            columns = None if labels is None else pa.table({"path": listing["path"], "label": labels.take(numbers)})
            yield Listed(with_value(listing, "size", len(self._header) + height * width), columns)

    def read(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes | ImageError]:
        _, height, width = self._shape
        contents: list[bytes | ImageError] = []
        for offset in offsets:
            self._stream.seek(_IMAGES.size + offset * height * width)
            contents.append(self._header + self._stream.read(height * width))
        return contents

    @cached_property
    def _header(self) -> bytes:
        """With this in front, the pixels are a PGM file."""
        return f"P5 {self._shape[2]} {self._shape[1]} 255\n".encode()

    def _labels(self, count: int) -> pa.Array | None:
        if not (location := self.companion(self.location)):
            return None
        try:
            content = read_file(location, self.limits.retries)
        except FileNotFoundError:
            return None
        content = gzip.decompress(content) if location.lower().endswith(".gz") else content
        if _LABELS.unpack_from(content) != (0x801, count) or len(content) < _LABELS.size + count:
            raise ValueError(f"{location} does not hold one label for each of its {count:,} images")
        return pa.array(np.frombuffer(content, np.uint8, count, _LABELS.size)).cast(pa.string())
