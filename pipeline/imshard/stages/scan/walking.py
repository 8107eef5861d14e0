"""List the sources' own files. The driver makes a start, and hands what is left of a large source to the workers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.execution import job as jobs
from imshard.execution.job import Job
from imshard.execution.progress import Advance
from imshard.execution.scratch import Overflowing, Scratch
from imshard.execution.workers import in_order
from imshard.extraction.preflight import Needs, preflight, take_part
from imshard.sources.names import ARCHIVE
from imshard.sources.roots import Root, walk
from imshard.sources.stretches import Context, Listed, Order, Stretch, Todo, walk_all
from imshard.stages.scan.pieces import Facts, PieceMaker, saved_columns
from imshard.store.files import Store
from imshard.store.records import File, Source
from imshard.store.rows import has_status
from imshard.store.sorted_tables import Sorted, read_between

_STRETCHES_TRIED = 8
"""Beside one of each source, since another mount may lie inside it."""


class Holders(NamedTuple):
    """Listed files that stand for their members."""

    rows: pa.Table


class Absent(NamedTuple):
    source: Source


@dataclass
class Lister:
    """Runs listing tasks, and gathers their facts."""

    job: Job
    sources: Sequence[Source]
    columns: Mapping[str, Sequence[File]]
    """The stored ones."""
    advance: Advance
    facts: Facts = field(default_factory=Facts)
    tasks: Iterator[int] = field(default_factory=count)

    def walk(self) -> list[tuple[Order, Any]]:
        """Pieces, Holders, Columns and Absent sources, in order."""
        return walk_all([Root() for _ in self.sources], self._wave)

    def scratch(self, *, here: bool) -> Scratch:
        return self._own_scratch if here else self.job.scratch()

    @cached_property
    def _own_scratch(self) -> Scratch:
        return Overflowing(self.job.store, self.job.generation, None, [2 * jobs.DRIVER_ROWS], cache(self.job.scratch))

    def stored_columns(self, name: str) -> Sequence[File] | None:
        """None if columns are not to be saved."""
        return None if self.job.request.dry_run else self.columns.get(name, ())

    def taken(self, result: tuple[list[Any], Facts]) -> list[Any]:
        found, facts = result
        self.facts.add(facts)
        self.advance(facts.files)
        return found

    def _wave(self, wave: list[Todo]) -> Iterator[list[Any]]:
        for at, todo in enumerate(wave):
            is_much = self.facts.files >= jobs.DRIVER_ROWS and not isinstance(todo.stretch, Root)
            # Local workers are threads, which would only fight for the interpreter.
            if self.job.workers.remote and (is_much or todo.stretch.is_long):
                yield from self._on_workers(wave[at:])
                return
            yield self.taken(_walk(self.scratch(here=True), None, *self._call(todo)))

    def _on_workers(self, wave: list[Todo]) -> Iterator[list[Any]]:
        scratch = self.scratch(here=False)
        some = [*{each.order[0]: each for each in wave}.values(), *wave[:: 1 + len(wave) // _STRETCHES_TRIED]]
        with preflight(self.job, dict(enumerate(each.stretch.examples for each in some)), None) as needs:
            calls = ((scratch, needs, *self._call(todo)) for todo in wave)
            yield from map(self.taken, in_order(self.job.workers.stream(_walk, calls)))

    def _call(self, todo: Todo) -> tuple[Any, ...]:
        source, config = self.sources[todo.order[0]], self.job.config
        context = Context(source, self.job.store.location, config.limits.retries)
        stored = self.stored_columns(source.location)
        return next(self.tasks), todo.stretch, context, self.sources, stored, config.objects


def _walk(
    scratch: Scratch,
    needs: Needs | None,
    task: int,
    stretch: Stretch,
    context: Context,
    sources: Sequence[Source],
    stored: Sequence[File] | None,
    objects: bool,
) -> tuple[list[Any], Facts]:
    if needs:
        take_part(needs)
    maker, found = PieceMaker(scratch, task, sources), list[Any]()
    for each in walk(stretch, context._replace(keep=partial(_keep, scratch))):
        if not isinstance(each, Listed):
            found.append(each)
            continue
        holding = has_status(each.listing, ARCHIVE) | (pc.is_null(each.listing["status"]).to_numpy() & objects)
        found += maker.pieces([each.listing.filter(~holding) if holding.any() else each.listing])
        found += [Holders(each.listing.filter(holding))] if holding.any() else []
        found += [] if each.exists else [Absent(context.source)]
        if each.columns is not None and stored is not None:
            found.append(saved_columns(scratch, context.source.location, each.columns, stored))
    return found, maker.facts


def _keep(scratch: Scratch, table: pa.Table) -> Any:
    """The user's columns may have any names, so they go by number."""
    numbered = pa.table([np.zeros(len(table), np.int64), *table.columns], ["key", *map(str, range(table.num_columns))])
    return partial(_load, scratch.store, scratch.keep(numbered), table.column_names)


def _load(store: Store, tables: Sequence[Sorted], names: list[str]) -> pa.Table:
    return read_between(store, tables, None).drop_columns("key").rename_columns(names)
