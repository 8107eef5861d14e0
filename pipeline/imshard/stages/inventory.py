"""Which sources a store has, and one listing of all that they hold now."""

from itertools import count, filterfalse
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import SourceError, UsageError
from imshard.images.listing import ARCHIVE, LISTING, with_value
from imshard.images.sources import list_container, list_source
from imshard.locations import absolute
from imshard.settings import nearest
from imshard.stages.job import Job
from imshard.stages.scenes import list_scenes
from imshard.store.files import parquet_bytes
from imshard.store.records import File, Manifest, Source, fingerprint
from imshard.store.rows import SKIPPED, conform, has_status


class Inventory(NamedTuple):
    listing: pa.Table
    """One row a file, in the order of the sources."""
    columns: dict[str, File]
    absent: set[int]
    """The sources whose root is not there."""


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
    known = {source.location for source in manifest.sources}
    listings, columns, absent = [LISTING.empty_table()], {}, set()
    with job.progress("Listing", None) as advance:
        for source in sources:
            listed = list_source(source, store=job.store.location, retries=job.config.limits.retries)
            if not listed.exists:
                if source.location not in known:
                    raise SourceError(f"There is nothing at {source.location}. Check the path.")
                absent.add(source.number)
            if listed.columns is not None:
                columns[source.location] = _save_columns(job, listed.columns, manifest.columns.get(source.location))
            listing, inner_columns = (_with_objects if job.config.objects else _with_members)(
                job, source, listed.listing, manifest, stored
            )
            listings.append(listing)
            columns |= inner_columns
            advance(len(listing))
    return Inventory(_one_row_a_file(pa.concat_tables(listings)), columns, absent)


def _with_members(
    job: Job, source: Source, listing: pa.Table, manifest: Manifest, stored: pa.Table
) -> tuple[pa.Table, dict[str, File]]:
    """The listing with each container's members in its place, and the containers' own columns."""
    is_container = has_status(listing, ARCHIVE)
    if not is_container.any():
        return listing, {}
    stamps, kept, unchanged = _known_containers(job, listing.filter(is_container), stored)
    columns = {path: manifest.columns[path] for path in unchanged if path in manifest.columns}
    plain = listing.filter(~is_container)
    changed = [path for path in stamps if path not in unchanged]
    vectors = not plain["status"].null_count
    calls = [(path, stamps[path], vectors, job.config.limits) for path in changed]
    members = [kept]
    # One container is listed here: its rows are bound for the driver anyway, and need not cross a network.
    results = [list_container(*calls[0])] if len(calls) == 1 else job.workers.map(list_container, calls)
    for path, result in zip(changed, results, strict=True):
        members.append(result.listing)
        if result.columns is not None:
            columns[path] = _save_columns(job, result.columns, manifest.columns.get(path))
        elif path in manifest.columns and has_status(result.listing, "unreadable", "corrupt").any():
            columns[path] = manifest.columns[path]
    return pa.concat_tables([plain, with_value(pa.concat_tables(members), "source", source.number)]), columns


def _with_objects(
    job: Job, source: Source, listing: pa.Table, manifest: Manifest, stored: pa.Table
) -> tuple[pa.Table, dict[str, File]]:
    """The listing with each picture's objects in its place, and one table of their measures."""
    if (archives := has_status(listing, ARCHIVE)).any():
        raise UsageError(
            f"Objects are found in plain files only. Unpack or exclude {listing['path'][int(archives.argmax())]}."
        )
    is_scene = pc.is_null(listing["status"]).to_numpy()
    stamps, kept, unchanged = _known_containers(job, listing.filter(is_scene), stored)
    changed = {path: stamp for path, stamp in stamps.items() if path not in unchanged}
    results = list_scenes(job, changed) if changed else []
    objects = with_value(pa.concat_tables([kept, *(each.listing for each in results)]), "source", source.number)
    name = f"{source.location}#objects"
    measures = [each.columns for each in results if each.columns is not None]
    columns = {name: manifest.columns[name]} if name in manifest.columns else {}
    if measures:
        if columns:
            earlier = job.store.read_table(columns[name])
            measures.append(earlier.filter(pc.is_in(earlier["parent"], pa.array(unchanged, pa.string()))))
        columns[name] = _save_columns(job, pa.concat_tables(measures), None)
    return pa.concat_tables([listing.filter(~is_scene), objects]), columns


def _known_containers(job: Job, listing: pa.Table, stored: pa.Table) -> tuple[dict[str, int], pa.Table, set[str]]:
    """Each container's stamp; the stored rows, as a listing, of those whose every row bears it; and their names."""
    listing = _one_row_a_file(listing)
    stamps = dict(zip(listing["path"].to_pylist(), listing["stamp"].to_pylist(), strict=True))
    if job.request.retry_failed or not stamps:
        return stamps, LISTING.empty_table(), set()
    names = pa.array(list(stamps), pa.string())
    which = container_numbers(stored, names)
    inside = which >= 0
    stale = stored["stamp"].to_numpy()[inside] != np.array(list(stamps.values()))[which[inside]]
    whole = np.setdiff1d(which[inside], which[inside][stale])
    rows = conform(stored.filter(np.isin(which, whole)), LISTING)
    skipped = pa.array(has_status(rows, SKIPPED))
    for name in ("status", "reason"):
        rows = rows.set_column(LISTING.get_field_index(name), name, pc.if_else(skipped, rows[name], None))
    return stamps, rows, set(names.take(whole).to_pylist())


def container_numbers(rows: pa.Table, containers: pa.Array) -> np.ndarray:
    """For each row, the position of its container among `containers`, or -1."""
    chunks = [pc.index_in(chunk.dictionary, containers).take(chunk.indices) for chunk in rows["container"].chunks]
    return np.asarray(pa.chunked_array(chunks, pa.int32()).fill_null(-1))


def _save_columns(job: Job, columns: pa.Table, stored: File | None) -> File:
    content = parquet_bytes(columns)
    unsaved = File.of("", content)
    if stored and stored.checksum == unsaved.checksum:
        return stored
    return unsaved if job.request.dry_run else job.store.write(f"{job.folder('tables')}/columns.parquet", [content])


def _one_row_a_file(listing: pa.Table) -> pa.Table:
    """Keep the first row for each real file, preferring its own name to a link's."""
    linked = np.asarray(pc.is_valid(listing["real"]))
    order = np.argsort(linked, kind="stable") if linked.any() else None
    names = listing["path"] if order is None else pc.coalesce(listing["real"], listing["path"]).take(order)
    if len(names) < 2 or pc.all(pc.less(names[:-1], names[1:])).as_py():
        return listing
    codes = np.concatenate([chunk.indices for chunk in pc.dictionary_encode(names).chunks])
    first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0  # Codes count up in order of first appearance.
    if order is not None:
        first[order] = first.copy()
    return listing if first.all() else listing.filter(first)
