"""The interface of a file that holds many images."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import IO

from imshard.config import Limits
from imshard.errors import ImageError
from imshard.sources.listing import ListingBuilder
from imshard.sources.names import ARCHIVE, judge_path
from imshard.sources.opening import open_file
from imshard.sources.stretches import Listed
from imshard.store.locations import to_native, to_text
from imshard.store.rows import SKIPPED


class Container(ABC):
    """An open container. Reads at rising offsets are cheapest. One thread uses it at a time."""

    def __init__(self, location: str, limits: Limits) -> None:
        self.location, self.limits = location, limits
        self.file: IO[bytes] = open_file(location, limits.retries)

    @staticmethod
    def companion(location: str) -> str | None:
        """Where a file beside it would be that says something of its members. A change to that is a change to it."""
        return None

    @abstractmethod
    def members(self) -> Iterator[Listed]:
        """In one part or several: `path`, `offset`, `size`, and `status` and `reason` for those not to be read."""

    @abstractmethod
    def read(self, offsets: Sequence[int], sizes: Sequence[int]) -> list[bytes | ImageError]:
        """Each member as the bytes of an image file, by the offset and size that `members` gave it."""

    def close(self) -> None:
        self.file.close()

    def path_of(self, member: str) -> str:
        return to_text(f"{to_native(self.location)}#{member}")

    def add_named(self, listing: ListingBuilder, name: str, offset: int, size: int) -> None:
        """List a member of an archive, judged by its name."""
        status, reason = judge_path(name)
        if status == ARCHIVE:
            status, reason = SKIPPED, "an archive inside an archive"
        listing.add(self.path_of(name), size, 0, status, reason, offset=offset)
