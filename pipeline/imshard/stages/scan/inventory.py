"""Which sources a store has, and one listing of all that they hold now."""

import logging
from itertools import count, filterfalse
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from imshard.config.checking import nearest
from imshard.errors import SourceError, UsageError
from imshard.execution.job import Job
from imshard.sources.listing import LISTING, one_row_a_file
from imshard.sources.roots import list_source
from imshard.stages.scan.members import Opener
from imshard.store.locations import absolute
from imshard.store.records import File, Manifest, Source, fingerprint
from imshard.store.rows import has_status

log = logging.getLogger(__name__)


class Inventory(NamedTuple):
    listing: pa.Table
    """One row a file, in the order of the sources."""
    columns: dict[str, File]
    shadowed: bool
    """Whether a container had members whose paths an earlier row took."""


def choose_sources(job: Job, stored: tuple[Source, ...]) -> tuple[Source, ...]:
    """The stored sources after this run's moves, removals and additions."""
    sources = {source.location: source for source in stored}
    for old, new in job.request.move_sources:
        moved = _take(sources, old, "move")
        sources.setdefault(absolute(new), moved.replace(location=absolute(new)))
    removed = [_take(sources, location, "remove").location for location in job.request.remove_sources]
    removed += [absolute(old) for old, _ in job.request.move_sources]
    named = [location for location in map(absolute, job.config.sources) if location not in removed]
    for location in named:
        # By hash, so that rows read the same whichever run adds the source. A moved source keeps its number.
        number, taken = int(fingerprint(location)[:7], 16), {source.number for source in (*stored, *sources.values())}
        sources.setdefault(
            location, Source(number=next(filterfalse(taken.__contains__, count(number))), location=location)
        )
    if not sources and not removed:
        raise UsageError("There is nothing to index. Name a folder, a glob, a list or a URL: imshard index SOURCE")
    filters = job.config.model_dump(include={"include", "exclude"}, exclude_none=True)
    chosen = [each.replace(**filters) if not named or each.location in named else each for each in sources.values()]
    return tuple(chosen)


def _take(sources: dict[str, Source], location: str, verb: str) -> Source:
    if absolute(location) not in sources:
        hint = nearest(absolute(location), sources) if sources else "It has none."
        raise UsageError(f"Cannot {verb} {absolute(location)}, which is not a source of this store. {hint}")
    return sources.pop(absolute(location))


def take_inventory(job: Job, sources: tuple[Source, ...], manifest: Manifest, stored: pa.Table) -> Inventory:
    """List every source. A container that has not changed is not opened: its `stored` rows stand."""
    if job.base and job.base.config["objects"] != job.config.objects:
        raise UsageError("A store holds either whole pictures or their objects. Use another --store for the other.")
    opener = Opener(job, manifest, stored, columns={})
    with job.progress("Listing", None) as advance:
        listings = [LISTING.empty_table()]
        for source in sources:
            listings.append(_list(job, source, opener))
            advance(len(listings[-1]))
    listing = one_row_a_file(pa.concat_tables(listings))
    shadowed = 0
    if opener.holds_others(listing).any():
        parts = [
            opener.expand(source, listing.filter(pc.equal(listing["source"], source.number))) for source in sources
        ]
        listing = one_row_a_file(pa.concat_tables(parts))
        if shadowed := sum(map(len, parts)) - len(listing):
            log.warning("%d rows repeat the path of an earlier row, and are left out.", shadowed)
    closed = listing["path"].filter(has_status(listing, "unreadable", "corrupt")).to_pylist()
    # Images that cannot be reached tonight stay in the store, and so must their columns.
    prefixes = tuple(f"{path}/" for path in closed)
    spared = {
        name: file
        for name, file in manifest.columns.items()
        if f"{name.removesuffix('#objects')}/".startswith(prefixes)
    }
    return Inventory(listing, spared | opener.columns, shadowed > 0)


def _list(job: Job, source: Source, opener: Opener) -> pa.Table:
    if source.location == job.store.location:
        raise UsageError(
            f"The store cannot be the source itself. Give it a folder of its own, such as {source.location}/store."
        )
    listed = list_source(source, store=job.store.location, retries=job.config.limits.retries)
    if not listed.exists:
        if source.location not in [known.location for known in opener.manifest.sources]:
            raise SourceError(f"There is nothing at {source.location}. Check the path.")
        log.warning(
            "There is nothing at the source %s. If it has gone for good, pass --remove-source.", source.location
        )
    if listed.columns is not None:
        opener.save_columns(source.location, listed.columns)
    return listed.listing
