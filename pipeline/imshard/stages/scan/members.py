"""List the members of containers. One that has not changed is not opened again: its stored rows stand."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.config import Limits
from imshard.errors import UsageError
from imshard.execution.scratch import Scratch
from imshard.execution.workers import in_order
from imshard.extraction.preflight import Needs, preflight, take_part
from imshard.sources.containers import container_class
from imshard.sources.listing import one_row_a_file, with_value
from imshard.sources.named_files import list_files
from imshard.sources.names import ARCHIVE
from imshard.sources.roots import filter_members, list_container
from imshard.stages.scan.pieces import Columns, Facts, PieceMaker, saved_columns
from imshard.stages.scan.scenes import list_scenes
from imshard.stages.scan.walking import Lister
from imshard.store.lookups import holder_keys, places_of_paths
from imshard.store.records import File, Source, fingerprint
from imshard.store.rows import has_status
from imshard.store.sorted_tables import Keys, Sorted, keys_of

_BYTES_A_TASK, _CONTAINERS_A_TASK = 1 << 26, 64
_SHORT_BYTES = 1 << 26
"""A lone container of no more than this is listed by the driver."""


class Container(NamedTuple):
    path: str
    stamp: int
    size: int
    vectors: Literal["named", "found", "never"]
    columns: Sequence[File] | None
    """The stored ones, or None if none are to be saved."""


def with_stamps(source: Source, containers: pa.Table, retries: int) -> pa.Table:
    """Other filters pick other members, and a file beside it may label them: both count as changes to it."""
    salt = int(fingerprint(source.include, source.exclude)[:15], 16) if source.include or source.exclude else 0
    stamps = keys_of(containers, "stamp") ^ salt
    paths = enumerate(containers["path"].to_pylist())
    beside = {at: labels for at, path in paths if (labels := container_class(path).companion(path))}
    stamps[list(beside)] ^= keys_of(list_files(beside.values(), retries=retries), "stamp")
    return containers.set_column(containers.column_names.index("stamp"), "stamp", pa.array(stamps))


def standing(containers: pa.Table, stored: pa.Table) -> Keys:
    """The keys of the containers whose every stored row bears their stamp. `stored` is the lookup of containers."""
    now = containers["stamp"].take(pc.index_in(stored["key"], pa.array(holder_keys(containers["path"]))))
    return np.setdiff1d(stored["key"], stored["key"].filter(pc.not_equal(now, stored["stamp"]).fill_null(True)))


def list_members(lister: Lister, source: Source, changed: pa.Table, *, of_images: bool) -> Iterator[Sorted | Columns]:
    job, found = lister.job, "never" if of_images else "found"
    containers = [
        Container(path, stamp, size, "named" if path == source.location else found, lister.stored_columns(path))  # type: ignore[arg-type]
        for path, stamp, size in zip(*changed.select(["path", "stamp", "size"]).to_pydict().values(), strict=True)
    ]
    shared = (source, lister.sources, job.config.limits)
    if len(containers) == 1 and containers[0].size <= _SHORT_BYTES:
        yield from lister.taken(_open(lister.scratch(here=True), None, next(lister.tasks), containers, *shared))
    elif containers:
        scratch = job.scratch(lister.facts.files + sum(each.size for each in containers) // 64)
        with preflight(job, {source.number: [each.path for each in containers]}, None) as needs:
            calls = (
                (scratch, needs, next(lister.tasks), each, *shared) for each in _groups(containers, job.workers.threads)
            )
            for result in in_order(job.workers.stream(_open, calls)):
                yield from lister.taken(result)


def _groups(containers: Sequence[Container], threads: int) -> Iterator[list[Container]]:
    most, group = max(1, min(_CONTAINERS_A_TASK, len(containers) // (2 * threads))), list[Container]()
    for container in containers:
        if len(group) == most or (group and sum(each.size for each in group) + container.size > _BYTES_A_TASK):
            yield group
            group = []
        group.append(container)
    yield group


def _open(
    scratch: Scratch,
    needs: Needs | None,
    task: int,
    containers: Sequence[Container],
    source: Source,
    sources: Sequence[Source],
    limits: Limits,
) -> tuple[list[Any], Facts]:
    if needs:
        take_part(needs)
    maker, columns = PieceMaker(scratch, task, sources), []

    def listings() -> Iterator[pa.Table]:
        for path, stamp, _, vectors, stored in containers:
            for part in list_container(path, stamp, vectors, limits):
                if part.columns is not None and stored is not None:
                    columns.append(saved_columns(scratch, path, part.columns, stored))
                yield with_value(one_row_a_file(filter_members(source, part.listing)), "source", source.number)

    return [*maker.pieces(listings()), *columns], maker.facts


def list_objects(
    lister: Lister, source: Source, changed: pa.Table, paths: Sequence[Sorted]
) -> Iterator[Sorted | Columns]:
    """One table holds the measures of all of a source's objects. `paths` is the stored lookup."""
    job, name = lister.job, f"{source.location}#objects"
    if (archives := has_status(changed, ARCHIVE)).any():
        raise UsageError(
            f"Objects are found in plain files only. Unpack or exclude {changed['path'][int(archives.argmax())]}."
        )
    stamps: Mapping[str, int] = dict(zip(changed["path"].to_pylist(), changed["stamp"].to_pylist(), strict=True))
    results = list_scenes(job, stamps) if stamps else []
    maker = PieceMaker(job.scratch(sum(len(each.listing) for each in results)), next(lister.tasks), lister.sources)
    pieces = list(maker.pieces(with_value(each.listing, "source", source.number) for each in results))
    yield from lister.taken((pieces, maker.facts))
    measures, earlier = [each.columns for each in results if each.columns], lister.stored_columns(name)
    if not measures or earlier is None:
        yield from (Columns(name, file) for file in earlier or ())
        return
    table = pa.concat_tables(measures)
    for old in map(job.store.read_table, earlier):
        gone = places_of_paths(job.store, paths, old["path"]) < 0
        table = pa.concat_tables([table, old.filter(~(gone | np.asarray(pc.is_in(old["path"], table["path"]))))])
    yield saved_columns(job.scratch(0), name, table, earlier)
