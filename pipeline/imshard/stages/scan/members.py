"""Put each container's members in its place in a listing. One that has not changed is not opened again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import UsageError
from imshard.execution.job import Job
from imshard.sources.containers import container_class
from imshard.sources.listing import LISTING, one_row_a_file, with_value
from imshard.sources.named_files import list_files
from imshard.sources.names import ARCHIVE
from imshard.sources.roots import filter_members, list_container
from imshard.stages.scan.scenes import list_scenes
from imshard.store.files import parquet_bytes
from imshard.store.records import File, Manifest, Source, fingerprint
from imshard.store.rows import SKIPPED, conform, container_numbers, has_status


@dataclass(frozen=True)
class Opener:
    """`stored` holds the store's rows. The containers' own columns gather in `columns`."""

    job: Job
    manifest: Manifest
    stored: pa.Table
    columns: dict[str, File]

    def holds_others(self, listing: pa.Table) -> np.ndarray:
        """Which rows stand for their members."""
        return has_status(listing, ARCHIVE) | (pc.is_null(listing["status"]).to_numpy() & self.job.config.objects)

    def expand(self, source: Source, listing: pa.Table) -> pa.Table:
        """One source's listing, with members in the place of containers."""
        holding = self.holds_others(listing)
        if not holding.any():
            return listing
        plain = listing.filter(~holding)
        stamps = self._stamps(source, listing.filter(holding))
        kept, unchanged = self._unchanged(stamps)
        changed = {path: stamp for path, stamp in stamps.items() if path not in unchanged}
        if self.job.config.objects:
            opened = self._objects(source, listing, changed)
        else:
            self.columns.update({path: file for path, file in self.manifest.columns.items() if path in unchanged})
            opened = self._members(source, changed, among_images=plain["status"].null_count > 0)
        return pa.concat_tables([plain, with_value(pa.concat_tables([kept, *opened]), "source", source.number)])

    def save_columns(self, name: str, columns: pa.Table) -> None:
        content, stored = parquet_bytes(columns), self.manifest.columns.get(name)
        unsaved = File.of("", content)
        if stored and stored.checksum == unsaved.checksum:
            self.columns[name] = stored
        elif not self.job.request.dry_run:
            self.columns[name] = self.job.store.write(f"{self.job.folder('tables')}/columns.parquet", [content])

    def _stamps(self, source: Source, containers: pa.Table) -> dict[str, int]:
        """Other filters pick other members, and a file beside it may label them: both count as changes to it."""
        salt = int(fingerprint(source.include, source.exclude)[:15], 16) if source.include or source.exclude else 0
        pairs = zip(containers["path"].to_pylist(), containers["stamp"].to_pylist(), strict=True)
        stamps = {path: stamp ^ salt for path, stamp in pairs}
        beside = {path: labels for path in stamps if (labels := container_class(path).companion(path))}
        labelling = list_files(beside.values(), retries=self.job.config.limits.retries)["stamp"].to_pylist()
        return stamps | {path: stamps[path] ^ stamp for path, stamp in zip(beside, labelling, strict=True)}

    def _unchanged(self, stamps: dict[str, int]) -> tuple[pa.Table, set[str]]:
        """As a listing, the stored rows of the containers whose every row bears their stamp; and their names."""
        if self.job.request.retry_failed or self.manifest.reopen:
            return LISTING.empty_table(), set()
        names = pa.array(list(stamps), pa.string())
        which = container_numbers(self.stored, names)
        inside = which >= 0
        stale = self.stored["stamp"].to_numpy()[inside] != np.array(list(stamps.values()))[which[inside]]
        whole = np.setdiff1d(which[inside], which[inside][stale])
        rows = conform(self.stored.filter(np.isin(which, whole)), LISTING)
        skipped = pa.array(has_status(rows, SKIPPED))
        for name in ("status", "reason"):
            rows = rows.set_column(LISTING.get_field_index(name), name, pc.if_else(skipped, rows[name], None))
        return rows, set(names.take(whole).to_pylist())

    def _members(self, source: Source, stamps: dict[str, int], *, among_images: bool) -> list[pa.Table]:
        of_images = among_images or (self.manifest.indexed > 0 and self.manifest.kind.has_pictures)
        found = "never" if of_images else "found"
        calls: list[Any] = [
            (path, stamp, "named" if path == source.location else found, self.job.config.limits)
            for path, stamp in stamps.items()
        ]
        # One container is listed here: its rows are bound for the driver anyway, and need not cross a network.
        results = [list_container(*calls[0])] if len(calls) == 1 else self.job.workers.map(list_container, calls)
        for path, result in zip(stamps, results, strict=True):
            if result.columns is not None:
                self.save_columns(path, result.columns)
        return [one_row_a_file(filter_members(source, result.listing)) for result in results]

    def _objects(self, source: Source, listing: pa.Table, stamps: dict[str, int]) -> list[pa.Table]:
        """One table holds the measures of all of a source's objects."""
        if (archives := has_status(listing, ARCHIVE)).any():
            archive = listing["path"][int(archives.argmax())]
            raise UsageError(f"Objects are found in plain files only. Unpack or exclude {archive}.")
        results = list_scenes(self.job, stamps) if stamps else []
        measures = [each.columns for each in results if each.columns is not None and len(each.columns)]
        name = f"{source.location}#objects"
        if earlier := self.manifest.columns.get(name):
            self.columns[name] = earlier
        if measures:
            table = pa.concat_tables(measures)
            if earlier:
                old = self.job.store.read_table(earlier)
                outdated = pc.or_(
                    pc.is_in(old["path"], table["path"]), pc.invert(pc.is_in(old["path"], self.stored["path"]))
                )
                table = pa.concat_tables([table, old.filter(pc.invert(outdated))])
            self.save_columns(name, table)
        return [each.listing for each in results]
