"""A listing in pieces. Tasks leave its rows in scratch tables, and tell the driver only a few facts."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.execution.scratch import Scratch
from imshard.sources import stretches
from imshard.sources.listing import LISTING
from imshard.store.files import Store, parquet_bytes
from imshard.store.kinds import VECTOR
from imshard.store.lookups import (
    FAILED,
    PATH_ENTRIES,
    UNREADABLE,
    bucket_of,
    bucket_sums,
    no_sums,
    path_entries,
    path_keys,
)
from imshard.store.records import File, Source
from imshard.store.rows import SKIPPED, has_status, plain_containers
from imshard.store.sorted_tables import Keys, Sorted, keys_of, read_keys

LISTED = plain_containers(LISTING.empty_table()).drop_columns("real").schema.insert(0, pa.field("key", pa.int64()))
LINKS = PATH_ENTRIES.set(0, pa.field("own_key", pa.int64())).insert(0, pa.field("key", pa.int64()))
LINKS = LINKS.append(pa.field("real_check", pa.int32()))
"""The entries of paths that pass through a symbolic link, by the `key` of where they lead."""
_ROW_BITS = 36
"""Until the pieces' order is known, a row is named by its task's number and its own within that task."""


def within(rows: pa.Table, source: Source) -> NDArray[np.bool_]:
    """A source inside another owns no rows, but may still be a mount of its own."""
    return np.asarray(
        pc.or_(pc.equal(rows["source"], source.number), pc.starts_with(rows["path"], f"{source.location}/"))
    )


@dataclass
class Facts:
    """What some pieces hold. Adding those of others takes no more room."""

    entries: list[Sorted] = field(default_factory=list)
    links: list[Sorted] = field(default_factory=list)
    closed: list[Sorted] = field(default_factory=list)
    """The keys of folders and containers that cannot be opened."""
    sums: Keys = field(default_factory=no_sums)
    members: NDArray[np.bool_] = field(default_factory=lambda: no_sums() > 0)
    """The buckets that containers' members fall into."""
    present: set[int] = field(default_factory=set)
    """The sources with something to read."""
    widths: set[int] = field(default_factory=set)
    """Of given vectors."""
    image: str | None = None
    """One that is to be read."""
    files: int = 0
    skipped: int = 0

    def add(self, other: "Facts") -> None:
        self.entries += other.entries
        self.links += other.links
        self.closed += other.closed
        self.sums += other.sums
        self.members |= other.members
        self.present |= other.present
        self.widths |= other.widths
        self.image = self.image or other.image
        self.files += other.files
        self.skipped += other.skipped


class Columns(NamedTuple):
    """A part of the own columns of a list or a container."""

    name: str
    file: File


def saved_columns(scratch: Scratch, name: str, table: pa.Table, stored: Iterable[File]) -> Columns:
    """An unchanged part keeps its file."""
    checksum = File.of("", content := parquet_bytes(table)).checksum
    file = next((each for each in stored if each.checksum == checksum), None)
    return Columns(name, file or scratch.store.write(f"{scratch.new_folder('tables')}/columns.parquet", [content]))


class PieceMaker:
    """Turns one task's listings into pieces."""

    def __init__(self, scratch: Scratch, task: int, sources: Sequence[Source]) -> None:
        self.facts = Facts()
        self._scratch, self._sources, self._next = scratch, sources, task << _ROW_BITS

    def pieces(self, listings: Iterable[pa.Table]) -> Iterator[Sorted]:
        """Small listings are joined, and large ones cut."""
        waiting, count, most = list[pa.Table](), 0, 2 * stretches.STRETCH_ROWS
        for listing in listings:
            for start in range(0, len(listing), most):
                waiting.append(plain_containers(listing.slice(start, most)))
                if (count := count + len(waiting[-1])) >= stretches.STRETCH_ROWS:
                    yield from self._piece(pa.concat_tables(waiting))
                    waiting, count = [], 0
        if waiting:
            yield from self._piece(pa.concat_tables(waiting))

    def _piece(self, rows: pa.Table) -> list[Sorted]:
        facts, keep = self.facts, self._scratch.keep
        rows = rows.append_column("place", pa.array(np.arange(self._next, self._next + len(rows))))
        self._next += len(rows)
        entries, linked = path_entries(rows), np.asarray(pc.is_valid(rows["real"]))
        facts.closed += keep(entries.select(["key"]).filter(np.isin(entries["state"], (FAILED, UNREADABLE))))
        if linked.any():
            keys, checks = path_keys(rows["real"].drop_null())
            facts.links += keep(pa.table([keys, *entries.filter(linked).columns, checks], schema=LINKS))
            entries = entries.filter(~linked)
        facts.entries += keep(entries)
        facts.sums += bucket_sums(entries)
        facts.members[bucket_of(keys_of(entries)[keys_of(entries, "holder") != 0])] = True
        self._note(rows)
        return keep(rows.rename_columns({"place": "key"}).select(LISTED.names))

    def _note(self, rows: pa.Table) -> None:
        facts, to_read = self.facts, pc.is_null(rows["status"]).to_numpy()
        vectors = np.asarray(pc.equal(rows["format"], VECTOR).fill_null(False))
        facts.present |= {each.number for each in self._sources if (within(rows, each) & to_read).any()}
        facts.widths |= set((np.unique(keys_of(rows, "size")[vectors]) // 4).tolist())
        if (images := to_read & ~vectors).any():
            facts.image = facts.image or rows["path"][int(images.argmax())].as_py()
        facts.files += len(rows)
        facts.skipped += int(has_status(rows, SKIPPED).sum())


class Positions(NamedTuple):
    """For each piece, in order: the name of its first row, and that row's position in the whole listing."""

    firsts: Keys
    starts: Keys

    def of(self, names: Keys) -> Keys:
        order = np.argsort(self.firsts)
        pieces = order[self.firsts[order].searchsorted(names, side="right") - 1]
        return names - self.firsts[pieces] + self.starts[pieces]


class Listing(NamedTuple):
    pieces: Sequence[Sorted]
    positions: Positions

    @classmethod
    def of(cls, pieces: Sequence[Sorted]) -> Self:
        lengths = np.array([each.rows for each in pieces], np.int64)
        return cls(
            pieces, Positions(np.array([each.quantiles[0] for each in pieces], np.int64), lengths.cumsum() - lengths)
        )

    def between(self, low: int, high: int) -> "Listing":
        firsts, starts = self.positions
        part = slice(max(0, bisect(starts, low) - 1), max(1, bisect(starts, high)))
        return Listing(self.pieces[part], Positions(firsts[part], starts[part]))

    def rows_at(self, store: Store, positions: Keys) -> pa.Table:
        """The rows at ascending positions, with those as their `key`."""
        firsts, starts = self.positions
        shares = zip(self.pieces, firsts - starts, np.split(positions, positions.searchsorted(starts[1:])), strict=True)
        tables = (read_keys(store, [piece], LISTED, own + shift) for piece, shift, own in shares if len(own))
        return pa.concat_tables([LISTED.empty_table(), *tables]).set_column(0, "key", pa.array(positions))
