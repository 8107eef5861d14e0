"""Search the index for many of its own vectors. Questions travel to the partitions, so a task opens only one.

A partition answers for its own rows first. Where another may hold something nearer, it passes the question on. Of
identical files only the first can be a neighbour, so that thousands of them hide nothing and cost little.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard import duplicates, neighbours
from imshard.execution.dealing import dealt_keys, shares
from imshard.execution.job import Job
from imshard.execution.scratch import Scratch
from imshard.neighbours.rows import widen
from imshard.neighbours.threads import one_thread
from imshard.snapshot.index import OpenPartition, Router, rows_in
from imshard.store.files import Store
from imshard.store.large_arrays import open_large
from imshard.store.records import Array, Partition, Tier
from imshard.store.rows import places_within
from imshard.store.sorted_tables import Sorted, as_column, as_rows, keys_of, narrowed, read_between

COUNT = 10
"""Neighbours of each image."""
ANSWERS = {"neighbours": np.int64, "similarity": np.float32, "contents": np.int64, "misfits": np.float16}
"""The columns of an answer, each with COUNT entries, by the place that asked. The last two are for finding copies."""
_ROWS_A_TASK, _QUESTIONS_A_TASK, _ROWS_AT_ONCE = 1 << 14, 1 << 14, 2048
_ROW_BYTES, _QUESTIONS_HELD = 512, 1 << 17


class _Route(NamedTuple):
    """A tier, without its partitions' records."""

    centres: Array | None
    cells: NDArray[np.int64]
    sizes: NDArray[np.int64]
    reach: float | None
    first: int
    """The number of its first partition, among those of all tiers."""


class _Desk(NamedTuple):
    """What a task that answers for one partition is given."""

    number: int
    partition: Partition
    tier: int
    routes: Sequence[_Route]
    with_suspects: bool

    @property
    def partitions(self) -> int:
        return self.routes[-1].first + len(self.routes[-1].cells)

    @property
    def block(self) -> int:
        """Questions searched together. Batches round differently, so this must not depend on the workers."""
        return max(1, min(_ROWS_AT_ONCE, 2 * _QUESTIONS_HELD // self.partitions))


class _Answered(NamedTuple):
    answers: list[Sorted]
    questions: list[Sorted]
    counts: NDArray[np.int64]
    """Of the questions, for each partition."""


def ask_index(job: Job, tiers: Sequence[Tier], since: int, rows: int, *, with_suspects: bool) -> list[Sorted]:
    """ANSWERS for the images of the segments from `since` on, which are about so many `rows`. Each may have several."""
    routes, desks = list[_Route](), list[_Desk]()
    for at, tier in enumerate(tiers):
        cells, sizes = np.array([(each.cell, each.live) for each in tier.partitions]).T
        routes.append(_Route(tier.centres, cells, sizes, tier.reach, len(desks)))
        desks += [
            _Desk(routes[-1].first + n, each, at, routes, with_suspects) for n, each in enumerate(tier.partitions)
        ]
    scratch, block = job.scratch(rows * len(desks), _ROW_BYTES), desks[0].block
    longer = 4 if job.store.remote else 1  # A task then fetches its whole partition, which takes more rows to repay.
    step = block * max(1, min(longer * _ROWS_A_TASK, rows // (2 * job.workers.threads)) // block)
    spans = list(_own_rows(job.store, [each for each in desks if tiers[each.tier].last_segment >= since], since, step))
    results = job.map("Linking", [len(span) for _, span in spans], _ask_own, ((scratch, *each) for each in spans))
    answers: list[Sorted] = []
    while True:
        questions, counts = list[Sorted](), np.zeros(len(desks), np.int64)
        for each in results:
            answers += each.answers
            questions, counts = questions + each.questions, counts + each.counts
        if not questions:
            return answers
        tables, parts = job.merged(questions), list(shares(counts, longer * _QUESTIONS_A_TASK))
        calls = ((scratch, desks[at], narrowed(tables, low, high), low, high) for at, _, low, high in parts)
        results = job.map("Linking across partitions", [count for _, count, _, _ in parts], _answer, calls)


def _own_rows(store: Store, desks: Sequence[_Desk], since: int, step: int) -> Iterator[tuple[_Desk, range]]:
    least = np.array(places_within(since, since)[:1])
    for desk in desks:
        start, stop = (
            int(open_large(store, desk.partition.places).searchsorted(least)[0]) if since else 0,
            desk.partition.rows,
        )
        yield from ((desk, range(at, min(at + step, stop))) for at in range(start, stop, step))


@one_thread()
def _ask_own(scratch: Scratch, desk: _Desk, span: range) -> _Answered:
    clerk = _Clerk(scratch, desk)
    live = np.setdiff1d(np.arange(span.start, span.stop), rows_in(scratch.store, desk.partition.dead))
    for rows in filter(len, np.split(live, live.searchsorted(span[:: desk.block]))):
        questions = clerk.questions_of(rows)
        clerk.answer(questions, leading=np.ones(len(rows), bool))
        for at, route in enumerate(desk.routes):
            if at != desk.tier:  # There, the partitions of the nearest cell lead in their turn.
                chosen = neighbours.cells.first_choice(clerk.walls(at, questions), route.sizes, 1)
                clerk.pass_on(at, questions, chosen, np.full(len(rows), -np.inf, np.float32), leading=True)
    return clerk.done()


@one_thread()
def _answer(scratch: Scratch, desk: _Desk, tables: Sequence[Sorted], low: int, high: int) -> _Answered:
    clerk, questions = _Clerk(scratch, desk), read_between(scratch.store, tables, None, low, high)
    for start in range(0, len(questions), desk.block):
        some = questions.slice(start, desk.block)
        clerk.answer(some, leading=np.asarray(some["leading"], bool))
    return clerk.done()


class _Clerk:
    """Answers questions from one partition, and gathers those that it passes on.

    A question has a `place`, a `vector`, perhaps a `sketch`, and the `bound` that an answer must beat to be of use.
    """

    def __init__(self, scratch: Scratch, desk: _Desk) -> None:
        self._scratch, self._desk, store, partition = scratch, desk, scratch.store, desk.partition
        opened = OpenPartition(store, partition)
        self._index, self._allowed = opened.index, opened.without(partition.dead, partition.repeats)
        self._routers = [Router(store, route.centres, route.cells) for route in desk.routes]
        self._sketches, self._contents = (
            open_large(store, array) if array and desk.with_suspects else None
            for array in (partition.sketches, partition.contents)
        )
        self._answers: list[pa.Table] = []
        self._questions: list[pa.Table] = []
        self._kept: list[Sorted] = []
        self._counts = np.zeros(desk.partitions, np.int64)

    def questions_of(self, rows: NDArray[np.int64]) -> pa.Table:
        columns = {"place": self._index.ids[rows], "vector": as_column(self._index.vectors[rows])}
        columns |= {"sketch": as_column(self._sketches[rows])} if self._sketches is not None else {}
        return pa.table(columns | {"bound": np.full(len(rows), -np.inf, np.float32)})

    def walls(self, tier: int, questions: pa.Table) -> NDArray[np.float32]:
        return self._routers[tier].walls(widen(as_rows(questions["vector"], np.float16)))

    def answer(self, questions: pa.Table, *, leading: NDArray[np.bool_]) -> None:
        """For the `leading` questions, this partition decides which others of its tier are asked too."""
        bounds = questions["bound"].to_numpy()[:, None]
        rows, places, similarity = self._nearest(questions, bounds)
        useful = np.flatnonzero(np.isfinite(similarity[:, 0]))
        columns: dict[str, Any] = {"neighbours": places[useful], "similarity": similarity[useful]}
        if self._sketches is not None and self._contents is not None:
            own, others = as_rows(questions["sketch"], np.uint8)[useful], self._sketches[rows[useful]]
            misfits = duplicates.suspects.misfits(np.maximum(similarity, bounds)[useful], own, others).astype(
                np.float16
            )
            columns |= {"contents": self._contents[rows[useful]], "misfits": misfits.reshape(len(useful), 3 * COUNT)}
        answers = {"key": keys_of(questions, "place")[useful]} | {
            name: as_column(each) for name, each in columns.items()
        }
        self._answers.append(pa.table(answers))
        route, bound = self._desk.routes[self._desk.tier], similarity[leading, -1]
        if leading.any() and len(route.cells) > 1:
            walls = self.walls(self._desk.tier, questions := questions.filter(leading))
            chosen = (neighbours.cells.in_reach(walls, bound, route.reach) | (walls == 0)) & (route.sizes > 0)
            chosen[:, self._desk.number - route.first] = False
            self.pass_on(self._desk.tier, questions, chosen, bound, leading=False)

    def pass_on(self, tier: int, questions: pa.Table, chosen: NDArray[np.bool_], bound: Any, *, leading: bool) -> None:
        """`chosen` is (questions, the tier's partitions). Only one of them can lead."""
        chosen = chosen & (chosen.cumsum(axis=1) == 1) if leading else chosen
        asking, receivers = np.nonzero(chosen)
        receivers = receivers + self._desk.routes[tier].first
        table = questions.select(
            [name for name in ("place", "vector", "sketch") if name in questions.column_names]
        ).take(asking)
        table = table.add_column(0, "key", pa.array(dealt_keys(receivers, keys_of(table, "place"))))
        self._questions.append(
            table.append_column("bound", pa.array(bound[asking])).append_column(
                "leading", pa.repeat(leading, len(table))
            )
        )
        self._counts += np.bincount(receivers, minlength=len(self._counts))
        if sum(map(len, self._questions)) > _QUESTIONS_HELD:
            self._kept, self._questions = self._kept + self._scratch.keep(pa.concat_tables(self._questions)), []

    def done(self) -> _Answered:
        answers, questions = (
            self._scratch.keep(pa.concat_tables(each)) if each else [] for each in (self._answers, self._questions)
        )
        return _Answered(answers, self._kept + questions, self._counts)

    def _nearest(self, questions: pa.Table, bounds: NDArray[np.float32]) -> tuple[NDArray[Any], ...]:
        """Rows, places and cosines, all (questions, COUNT) and without the asker. Padding has a cosine of -inf."""
        queries, shape = widen(as_rows(questions["vector"], np.float16)), (len(questions), COUNT + 1)
        found, cosines = self._index.search_rows(queries, COUNT + 1, allowed=self._allowed)
        rows, similarity = np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32)
        rows[:, : found.shape[1]], similarity[:, : found.shape[1]] = found, cosines
        rows[similarity <= bounds] = 0  # So that nothing more is read of them.
        places = self._index.ids[rows]
        similarity[(similarity <= bounds) | (places == keys_of(questions, "place")[:, None])] = -np.inf
        order = np.arange(len(rows))[:, None], np.argsort(-similarity, axis=1, kind="stable")[:, :COUNT]
        return rows[order], np.where(np.isfinite(similarity[order]), places[order], -1), similarity[order]
