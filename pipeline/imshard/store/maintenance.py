"""Verify a store, return it to an earlier state, and free its unused files, beside running readers and writers."""

import errno
import logging
import re
import time
from array import array
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from imshard.errors import RunError, StoreError, UsageError, unless_damaged
from imshard.store.annotations import counted_entries, list_entries, merge_entries, needs_merging
from imshard.store.backends import Entry
from imshard.store.files import Store
from imshard.store.leases import EXPIRY_SECONDS, hold_lease, read_leases
from imshard.store.pages import read_page, stored_files
from imshard.store.parts import PAIRS
from imshard.store.records import File, Manifest, Page, Record, Retired, Segment, Snapshot, Summary, paged
from imshard.store.retired import RETIRED_KEYS, retired_by_return, write_pieces, write_retired
from imshard.store.rows import write_rows
from imshard.store.snapshots import publish, read_manifest, read_snapshot, require_snapshot, require_snapshots

log = logging.getLogger(__name__)

KEEP_DAYS = 7.0
_FILES_AT_ONCE = 4096
_WRITTEN_BY_RUNS = ("segments", "models", "indexes", "tables", "runs/plans")


class Checked(NamedTuple):
    snapshot: int
    files: int
    bytes: int
    damaged: list[str]
    """Names within the store."""
    repaired: bool = False

    def require_whole(self, repairing: str) -> None:
        if self.damaged and not self.repaired:
            raise StoreError(
                f"{self.damaged[0]} is missing or damaged ({len(self.damaged)} in all). "
                f"Restore from a backup, or run {repairing}."
            )


class Collected(NamedTuple):
    files: int
    bytes: int


def check(store: Store, *, repair: bool = False) -> Checked:
    """Read every file of the newest snapshot. `repair` publishes one without the damaged parts."""
    snapshot = require_snapshot(store)
    try:
        manifest = read_manifest(store, snapshot)
    except StoreError as error:
        raise StoreError(f"{str(error).partition('. Restore')[0]}. Restore it, or run `imshard rollback`.") from None
    sizes = array("q")

    def counted(files: Iterable[File]) -> Iterator[File]:
        for file in files:
            sizes.append(file.size)
            yield file

    logged = (entry.file for entry in counted_entries(store))
    damaged = _damaged(store, counted(chain([snapshot.manifest], _files_in_reach(store, manifest), logged)))
    if any(name.startswith("annotations/") for name in damaged):  # A gc beside this may have merged them.
        present = {entry.file.name for entry in list_entries(store)}
        damaged = [name for name in damaged if name in present or not name.startswith("annotations/")]
    report = Checked(snapshot.number, len(sizes), sum(sizes), damaged)
    if not (repair and damaged):
        return report
    if lost := [name for name in damaged if name.startswith("annotations/")]:
        _mend_annotations(store, lost)
    manifest = _without(store, snapshot.number + 1, manifest, set(damaged))
    repaired = _publish_over(store, snapshot.number, manifest, snapshot, "repair")
    return report._replace(snapshot=repaired.number, repaired=True)


def _mend_annotations(store: Store, lost: list[str]) -> None:
    """Merging writes both copies again, and succeeds only if one of each damaged file is whole."""
    with unless_damaged():
        return merge_entries(store)
    raise StoreError(f"{store.location}/{lost[0]} cannot be computed again. Restore it from a backup, or delete it.")


def rollback(store: Store, number: int | None = None) -> Snapshot:
    """Publish an earlier snapshot's state again: by default, the one before the newest."""
    numbers = require_snapshots(store)
    target = numbers[-1] - 1 if number is None else number
    if target not in numbers:
        raise UsageError(f"There is no snapshot {target} to return to: this store has 1 to {numbers[-1]}.")
    # A gc announces itself before it reads the leases, so either it sees this lease or we see its own.
    with hold_lease(store, target + 1):
        if any(lease.live and lease.purpose == "gc" for lease in read_leases(store)):
            raise RunError("`imshard gc` is running on this store. Roll back when it has finished.")
        snapshot = read_snapshot(store, target)
        damaged = _damaged(store, [snapshot.manifest]) or _damaged(
            store, _files_in_reach(store, read_manifest(store, snapshot))
        )
        if damaged:
            raise StoreError(
                f"Snapshot {target} is no longer whole: {damaged[0]} is damaged or was freed by gc. Choose another."
            )
        manifest = _remembering(store, read_manifest(store, snapshot), range(numbers[-1], target, -1))
        return _publish_over(store, numbers[-1], manifest, snapshot, f"rollback to {target}")


def _remembering(store: Store, manifest: Manifest, later: range) -> Manifest:
    """Retire the images that came after `manifest`, by the newest of the `later` snapshots that can be read."""
    for number in later:
        with unless_damaged():
            retired = retired_by_return(store, read_manifest(store, read_snapshot(store, number)), number, manifest)
            pieces = write_pieces(store, later[0] + 1, retired)
            lookups = {name: each for name, each in manifest.lookups.items() if name != RETIRED_KEYS}
            return manifest.replace(retired=pieces, lookups=lookups)
    return manifest


def collect_garbage(store: Store, *, keep_days: float = KEEP_DAYS, dry_run: bool = False) -> Collected:
    """Delete what no recent snapshot, running writer or unfinished run can use."""
    if keep_days < 0:
        raise UsageError(f"The days to keep cannot be {keep_days}: give 0 or more.")
    generation, cutoff = require_snapshots(store)[-1] + 1, time.time() - keep_days * 86400
    with ExitStack() as held, store.access("clean", ""), ThreadPoolExecutor(16) as pool:
        freed = [] if dry_run else _lease_making_room(store, held, generation, cutoff)
        unused = _unused(store, cutoff)
        expired = [lease.name for lease in read_leases(store) if not lease.live]
        list(pool.map(store.objects.delete, [] if dry_run else [entry.name for entry in unused] + expired))
    # An earlier version may still share a store of format 1, and would not find the merged entries.
    if not dry_run and needs_merging(store) and require_snapshot(store).format > 1:
        try:
            merge_entries(store)
        except StoreError as error:  # The disk may still be full, and the log is as good unmerged.
            log.warning("The annotations were not merged. %s", error)
    return Collected(len(freed + unused), sum(entry.size for entry in freed + unused))


def _lease_making_room(store: Store, held: ExitStack, generation: int, cutoff: float) -> list[Entry]:
    """Take the lease that keeps rollbacks out. On a full disk they cannot start, so files may go until it fits."""
    freed: list[Entry] = []
    spare = cache(lambda: sorted(_unused(store, cutoff), key=lambda entry: entry.size))
    while True:
        try:
            held.enter_context(hold_lease(store, generation, "gc"))
            return freed
        except StoreError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
            if not spare():
                return freed
        freed.append(spare().pop())
        store.objects.delete(freed[-1].name)


def _unused(store: Store, cutoff: float) -> list[Entry]:
    # In this order: a writer that starts after the leases are read builds on `newest` or later, and
    # one that ended before is among the snapshots read next.
    newest = require_snapshots(store)[-1]
    spared_from = min([newest + 1, *(each.generation for each in read_leases(store) if each.live)])
    wanted = _names_in_use(store, spared_from - 1, cutoff)
    unused = [
        entry
        for folder in _WRITTEN_BY_RUNS
        for entry in store.objects.list(folder)
        if entry.name not in wanted
        and (match := re.match(rf"{folder}/(\d{{8}})-[0-9a-f]{{16}}/", entry.name))
        and int(match[1]) < spared_from
    ]
    # What a killed writer left outside a run's folders: labels whose snapshot never came, and half-written files.
    awaiting = {each.file.name for each in list_entries(store) if each.snapshot and each.snapshot < spared_from}
    orphans = awaiting - {each.file.name for each in counted_entries(store)}
    return unused + [
        entry
        for folder in ("annotations", "snapshots")
        for entry in store.objects.list(folder)
        if entry.name in orphans or (entry.name.endswith(".tmp") and time.time() - entry.modified > EXPIRY_SECONDS)
    ]


def _names_in_use(store: Store, oldest_needed: int, cutoff: float) -> set[str]:
    """The files of every snapshot from `oldest_needed` on, and of those that were the newest after `cutoff`."""
    names: set[str] = set()
    read: set[str] = set()
    numbers = require_snapshots(store)
    for number in reversed(numbers):
        # An older snapshot that is damaged, or that an earlier gc emptied, can no longer be opened.
        with nullcontext() if number == numbers[-1] else unless_damaged():
            snapshot = read_snapshot(store, number)
            manifest = read_manifest(store, snapshot)
            unread = tuple(page for page in manifest.pages if not page.copies or page.copies[0].name not in read)
            names.add(snapshot.manifest.name)
            names.update(file.name for file in stored_files(store, manifest.replace(pages=unread)))
            read.update(file.name for page in unread for file in page.copies)
            if number <= oldest_needed and snapshot.created <= cutoff:
                break
    return names


def _damaged(store: Store, files: Iterable[File]) -> list[str]:
    def fault(file: File) -> str | None:
        with unless_damaged():
            store.verify(file)
            return None
        return file.name

    with ThreadPoolExecutor(8) as pool:
        waiting = iter(files)
        batches = iter(lambda: list(islice(waiting, _FILES_AT_ONCE)), [])
        return [name for batch in batches for name in pool.map(fault, batch) if name]


def _files_in_reach(store: Store, manifest: Manifest) -> Iterator[File]:
    """`stored_files`, less those of a page that has no whole copy."""
    yield from manifest.files()
    for page in (each for each in manifest.pages if each.copies):
        with unless_damaged():
            yield from (file for segment in read_page(store, page) for file in segment.files())


def _mended(store: Store, generation: int, segment: Segment, damaged: Container[str]) -> Segment:
    """The segment with both copies of its rows written again, if just one of them is damaged."""
    whole = [file for file in (segment.rows, segment.spare) if file.name not in damaged]
    if len(whole) != 1:
        return segment
    return write_rows(store, store.new_folder("segments", generation), store.read_table(whole[0]), segment)


def _without(store: Store, generation: int, manifest: Manifest, damaged: set[str]) -> Manifest:
    """Drop damaged parts, and all that was fitted. The next run makes again whatever a manifest lacks."""

    def whole(record: Record) -> bool:
        return not any(file.name in damaged for file in record.files())

    def pages(page: Page) -> list[Page]:
        segments = read_page(store, page) if page.held or any(map(whole, page.copies)) else ()
        if whole(page) and all(map(whole, segments)):
            return [page]
        mended = (_mended(store, generation, each, damaged) for each in segments)
        return list(paged(each.keeping(lambda _, part: whole(part)) for each in mended if whole(each.rows)))

    def retired(piece: Retired) -> Retired:
        return (
            piece
            if whole(piece)
            else write_retired(store, generation, piece.number, store.read_any_table(piece.copies))
        )

    return manifest.replace(
        pages=tuple(each for page in manifest.pages for each in pages(page)),
        retired=tuple(retired(piece) for piece in manifest.retired if any(map(whole, piece.copies))),
        columns={name: files for name, files in manifest.columns.items() if all(map(whole, files))},
        lookups={name: each for name, each in manifest.lookups.items() if name == PAIRS and whole(each)},
        lessons=tuple(filter(whole, manifest.lessons)),
        models={name: model for name, model in manifest.models.items() if whole(model)},
        tiers=(),
        reopen=True,
        tables={name: file for name, file in manifest.tables.items() if whole(file)},
    )


def _publish_over(store: Store, newest: int, manifest: Manifest, like: Snapshot, action: str) -> Snapshot:
    snapshot = publish(store, newest + 1, manifest, action=action, config=like.config, summary=Summary())
    if snapshot is None:
        raise RunError(
            f"Another run published snapshot {newest + 1} meanwhile. Look at `imshard status` and try again."
        )
    return snapshot
