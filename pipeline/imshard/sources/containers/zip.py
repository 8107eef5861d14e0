"""Zip files. A member's offset is its position in the archive's directory."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

from imshard.errors import ImageError
from imshard.sources.containers.base import Container
from imshard.sources.listing import ListingBuilder
from imshard.sources.stretches import Listed


class Zip(Container):
    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.file)

    def members(self) -> Iterator[Listed]:
        listing = ListingBuilder()
        for position, entry in enumerate(self._archive.infolist()):
            if not entry.is_dir() and entry is self._archive.getinfo(entry.filename):
                self.add_named(listing, entry.filename, position, entry.file_size)
        yield Listed(listing.table())

    def read(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes | ImageError]:
        return [self._read(self._archive.infolist()[offset]) for offset in offsets]

    def _read(self, entry: zipfile.ZipInfo) -> bytes | ImageError:
        if entry.flag_bits & 1:
            return ImageError("the archive needs a password")
        try:
            with self._archive.open(entry) as member:
                return member.read(entry.file_size)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            return ImageError(f"cannot be unpacked: {error}")
