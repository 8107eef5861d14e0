"""List the objects under a prefix in an object store."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import imshard.store
from imshard.sources import stretches
from imshard.sources.listing import ListingBuilder
from imshard.sources.named_files import remote_stamp
from imshard.sources.names import judge_name, judge_path
from imshard.sources.stretches import Context, Listed, Stretch
from imshard.store.key_ranges import EVERY_KEY, Share
from imshard.store.rows import SKIPPED


@dataclass(frozen=True)
class Prefix(Stretch):
    url: str
    keys: Share = EVERY_KEY

    def walk(self, context: Context) -> Iterator[Listed | Stretch]:
        """Raises OSError."""
        listing, rest, own = ListingBuilder(), list[Share](), f"{context.store}/"
        found = self.keys != EVERY_KEY
        for page in imshard.store.buckets.list_pages(
            self.url, context.retries, self.keys, stretches.STRETCH_ROWS, rest
        ):
            for name, entry in page:
                last = name.rpartition("/")[2]
                if (path := f"{self.url}/{name}").startswith(own):
                    continue
                is_ordinary = _is_ordinary(name[: len(name) - len(last)])
                status, reason = judge_name(last) if is_ordinary else judge_path(name)
                if status == SKIPPED:
                    if entry["size"]:  # Empty objects stand for folders.
                        listing.add(path, 0, 0, status, reason)
                elif is_ordinary or imshard.store.buckets.is_addressable(name):
                    listing.add(path, entry["size"], remote_stamp(entry), status)
                else:
                    listing.add(
                        path, 0, 0, "unreadable", "its key holds //, /./ or /../; copy it to a key that does not"
                    )
            if len(listing) >= 2 * stretches.STRETCH_ROWS:
                yield Listed(listing.table().sort_by("path"))
                listing, found = ListingBuilder(), True
        yield Listed(listing.table().sort_by("path"), exists=found or bool(len(listing) or rest))
        yield from (Prefix(self.url, keys) for keys in rest)


@lru_cache(maxsize=1024)
def _is_ordinary(folder: str) -> bool:
    """Whether a file's name alone decides what becomes of it in this folder, which is empty or ends in a slash."""
    return judge_path(f"{folder}a.jpg")[0] is None and imshard.store.buckets.is_addressable(f"{folder}a.jpg")
