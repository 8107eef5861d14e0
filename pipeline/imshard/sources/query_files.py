"""Read the images that one name stands for: a file, a member of a container, or all in a folder or container."""

import os
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from imshard.config import Limits
from imshard.sources.named_files import list_files
from imshard.sources.names import ANY_ENDING, ARCHIVE
from imshard.sources.reading import Content, read_members
from imshard.sources.roots import list_container, list_source
from imshard.store.locations import to_native
from imshard.store.records import Source
from imshard.store.rows import has_status

_MEMBER = re.compile(f"(.*?{ANY_ENDING})#|(.*)#xywh=[0-9,]+$", re.IGNORECASE | re.DOTALL)


def read_named(location: str, limits: Limits, *, store: str, objects: bool = False) -> Iterator[tuple[str, Content]]:
    """Each image's path and bytes; with `objects`, each object's. A name that stands for nothing yields nothing."""
    member = None if os.path.exists(to_native(location)) else _MEMBER.match(location)
    if member:
        listing = list_files([member[1] or member[2]], retries=limits.retries)
    else:
        listing = list_source(Source(number=0, location=location), store=store, retries=limits.retries)
    holding = has_status(listing, ARCHIVE) | (pc.is_null(listing["status"]).to_numpy() & bool(objects or member))
    containers = listing.filter(holding).select(["path", "stamp"]).to_pylist()
    inside = [
        part.listing for each in containers for part in list_container(each["path"], each["stamp"], "never", limits)
    ]
    listing = pa.concat_tables([listing.filter(~holding), *inside])
    listing = listing.filter(pc.is_null(listing["status"]))
    if member:
        listing = listing.filter(pc.equal(listing["path"], location))
    for start in range(0, len(listing), 1 << 16):
        batch = listing.slice(start, 1 << 16)
        yield from zip(batch["path"].to_pylist(), read_members(batch, limits), strict=True)
