"""Which sources a store has, and a listing of all that they hold now."""

from itertools import compress, count, filterfalse
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.config.checking import nearest
from imshard.errors import UsageError
from imshard.execution.growing_lookups import Entries
from imshard.execution.job import Job
from imshard.sources.listing import LISTING, one_row_a_file
from imshard.stages.scan.departures import below_closed
from imshard.stages.scan.members import list_members, list_objects, standing, with_stamps
from imshard.stages.scan.pieces import Columns, Facts, Listing
from imshard.stages.scan.walking import Absent, Holders, Lister
from imshard.store.locations import absolute
from imshard.store.lookups import CONTAINERS, KINDS, PATHS, holder_keys
from imshard.store.records import File, Manifest, Source, fingerprint
from imshard.store.sorted_tables import Sorted, read_between, without_pairs

_MEMBERS = 1 << 62
"""In a source's order, they follow its own files."""


class Inventory(NamedTuple):
    listing: Listing
    """In the order of the sources. A file may be in it twice."""
    facts: Facts
    columns: dict[str, tuple[File, ...]]
    lapsed: pa.Table
    """The lookup's entries for the stored containers that have changed or gone."""
    any_standing: bool
    absent: list[Source]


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


def take_inventory(job: Job, manifest: Manifest, stored: Entries, *, reopen: bool) -> Inventory:
    """List the manifest's sources. Unless told to `reopen` them, containers that have not changed are left shut."""
    sources = manifest.sources
    if job.base and job.base.config["objects"] != job.config.objects:
        raise UsageError("A store holds either whole pictures or their objects. Use another --store for the other.")
    if job.store.location in [source.location for source in sources]:
        raise UsageError(
            f"The store cannot be the source itself. Give it a folder of its own, such as {job.store.location}/store."
        )
    known = without_pairs(read_between(job.store, stored.tables[CONTAINERS], KINDS[CONTAINERS].schema))
    with job.progress("Listing", None) as advance:
        lister = Lister(job, sources, manifest.columns, advance)
        found = lister.walk()
        holders = [LISTING.empty_table(), *(each.rows for _, each in found if isinstance(each, Holders))]
        containers, shut = one_row_a_file(pa.concat_tables(holders)), [np.empty(0, np.int64)]
        of_images = lister.facts.image is not None or (manifest.indexed > 0 and manifest.kind.has_pictures)
        for at, source in enumerate(sources):
            own = containers.filter(pc.equal(containers["source"], source.number))
            own = with_stamps(source, own, job.config.limits.retries)
            shut.append(standing(own, known[:0] if reopen else known))
            is_shut = np.isin(holder_keys(own["path"]), shut[-1])
            if is_shut.any():
                lister.facts.present.add(source.number)
            if job.config.objects:
                inside = list_objects(lister, source, own.filter(~is_shut), stored.tables[PATHS])
            else:
                kept = own["path"].filter(is_shut).to_pylist()
                found += (((at,), Columns(path, file)) for path in kept for file in manifest.columns.get(path, ()))
                inside = list_members(lister, source, own.filter(~is_shut), of_images=of_images)
            found += (((at, _MEMBERS), each) for each in inside)
    ordered = [each for _, each in sorted(found, key=lambda pair: pair[0])]
    listing = Listing.of([each for each in ordered if isinstance(each, Sorted)])
    columns = _columns(job, manifest, [each for each in ordered if isinstance(each, Columns)], lister.facts)
    absent = [each.source for each in ordered if isinstance(each, Absent)]
    lapsed = known.filter(~np.isin(known["key"], np.concatenate(shut)))
    return Inventory(listing, lister.facts, columns, lapsed, len(lapsed) < len(known), absent)


def _columns(job: Job, manifest: Manifest, found: list[Columns], facts: Facts) -> dict[str, tuple[File, ...]]:
    """Images that cannot be reached tonight stay in the store, and so must their columns."""
    columns: dict[str, tuple[File, ...]] = {}
    for name, file in found:
        columns[name] = (*columns.get(name, ()), file)
    names = pa.array([f"{name.removesuffix('#objects')}/" for name in manifest.columns], pa.string())
    for name in compress(manifest.columns, below_closed(job.store, facts.closed, names)):
        columns[name] = tuple(dict.fromkeys((*columns.get(name, ()), *manifest.columns[name])))
    return columns
