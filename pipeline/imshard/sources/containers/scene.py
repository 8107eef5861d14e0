"""A picture as a container of its objects. A member is named by its box, as a W3C media fragment."""

import io
from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import xxhash
from PIL import Image

from imshard.config import Limits
from imshard.errors import ImageError
from imshard.images.decode import Picture
from imshard.images.scene_objects import Scene
from imshard.sources.containers.base import Container
from imshard.sources.listing import UNKNOWN_SIZE, ListingBuilder
from imshard.sources.stretches import Listed
from imshard.store.rows import first_id

COLUMNS = pa.schema(
    [
        ("path", pa.string()),
        ("parent", pa.string()),
        ("parent_id", pa.int64()),
        ("box", pa.list_(pa.int32())),
        *((name, pa.float32()) for name in ("length", "breadth", "area", "lightness")),
    ]
)


class SceneFile(Container):
    def __init__(self, location: str, limits: Limits) -> None:
        super().__init__(location, limits)
        with self.file:
            if (size := self.file.seek(0, 2)) > limits.max_file_bytes:
                raise ImageError(f"{size:,} bytes is past limits.max_file_bytes", "too_large")
            self.file.seek(0)
            self._content = self.file.read()

    @cached_property
    def _scene(self) -> Scene:
        return Scene(Picture(self._content, max_pixels=self.limits.max_pixels))

    def members(self) -> Iterator[Listed]:
        listing, rows = ListingBuilder(), []
        parent = {"parent": self.location, "parent_id": first_id(self.location, xxhash.xxh3_128_digest(self._content))}
        for number, found in enumerate(self._scene.objects):
            path = self.path_of("xywh=" + ",".join(map(str, found.box)))
            listing.add(path, UNKNOWN_SIZE, offset=number)
            rows.append({"path": path, "box": found.box, **parent, **found._asdict()})
        yield Listed(listing.table(), pa.Table.from_pylist(rows, COLUMNS))

    def read(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes | ImageError]:
        return [self._encoded(offset) for offset in offsets]

    def _encoded(self, number: int) -> bytes | ImageError:
        if number >= len(self._scene.objects):
            return ImageError("the scene changed while the run was going", "unreadable")
        buffer = io.BytesIO()
        Image.fromarray(self._scene.cut(self._scene.objects[number])).save(buffer, "TIFF")
        return buffer.getvalue()
