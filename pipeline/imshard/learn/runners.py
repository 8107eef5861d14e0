"""Where a pass over the blocks runs: on local threads or on a Dask cluster.

Partial results always meet in the same tree, made by halving the list of spans. A task takes a whole
subtree, so the number of workers decides where the tree is cut but never the order of a sum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any, TypeVar

from imshard.learn.spans import Block, Span, cut_blocks
from imshard.system.dask_waits import await_workers, explained, gather

if TYPE_CHECKING:
    from dask.array import Array
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")

TASKS_A_THREAD = 2
MERGE_WIDTH = 8  # A power of two, so that merging groups of this size follows the tree.


def fold(items: Sequence[T], evaluate: Callable[[T], R], combine: Callable[[R, R], R]) -> R:
    """Combine the values of `items` pairwise, in order, holding about log2(len(items)) of them at once."""
    if len(items) == 1:
        return evaluate(items[0])
    middle = len(items) // 2
    return combine(fold(items[:middle], evaluate, combine), fold(items[middle:], evaluate, combine))


def subtrees(items: Sequence[T], least: int) -> list[Sequence[T]]:
    """Cut `fold`'s tree into at least `least` groups, or into single items if there are too few."""
    groups = [items]
    while len(groups) < least:
        if 2 * len(groups) >= len(items):
            return [[item] for item in items]
        groups = [half for group in groups for half in (group[: len(group) // 2], group[len(group) // 2 :])]
    return groups


@dataclass(frozen=True)
class Group:
    """One task's share of the rows: spans to read on each pass, or their blocks held in memory."""

    spans: Sequence[Span | list[Block]]

    def loaded(self) -> Group:
        return Group([_blocks_of(span) for span in self.spans])

    def __sizeof__(self) -> int:
        # Dask reads this to keep tasks beside their data.
        return sum(block.rows.nbytes for span in self.spans if isinstance(span, list) for block in span)


def _blocks_of(span: Span | list[Block]) -> list[Block]:
    return span.load() if isinstance(span, Span) else span


@dataclass(frozen=True)
class Pass:
    """What to compute from each block, and how two results become one."""

    evaluate: Callable[[Block], Any]
    combine: Callable[[Any, Any], Any]

    def over_group(self, group: Group) -> Any:
        return fold(group.spans, lambda span: fold(_blocks_of(span), self.evaluate, self.combine), self.combine)

    def merge(self, *results: Any) -> Any:
        return fold(results, lambda result: result, self.combine)


class ThreadRunner:
    """Runs groups on a pool of threads, or without one on the caller's."""

    def __init__(self, spans: Sequence[Span | list[Block]], pool: Executor | None, threads: int, *, keep: bool) -> None:
        self.map: Callable[..., Any] = pool.map if pool else map
        self.groups = [Group(each) for each in subtrees(spans, TASKS_A_THREAD * threads if pool else 1)]
        if keep:
            self.groups = list(self.map(Group.loaded, self.groups))

    def run(self, work: Pass) -> Any:
        results = self.map(work.over_group, self.groups)
        return fold(self.groups, lambda _: next(results), work.combine)


class ClusterRunner:
    """Runs groups, or futures of loaded groups, as Dask tasks. Dask reloads what a dead worker held."""

    def __init__(self, groups: Sequence[Any], client: Client) -> None:
        self.groups, self.client = groups, client

    @classmethod
    def of_spans(cls, spans: Sequence[Span], client: Client, *, keep: bool) -> ClusterRunner:
        shares = _shares(spans, client)
        if not keep:
            return cls([Group(share) for share, _ in shares], client)
        return cls([client.submit(_load, Group(share), pure=False, **place) for share, place in shares], client)

    @classmethod
    def of_array(cls, array: Array, client: Client) -> ClusterRunner:
        from dask import delayed

        shares = _shares(_chunks(array), client)
        return cls([client.compute(delayed(_hold)(list(share)), **place) for share, place in shares], client)

    @explained()
    def run(self, work: Pass) -> Any:
        results = self.client.map(partial(_learn, work), self.groups, pure=False)
        # A partial result can be tens of megabytes, so the driver receives only a few.
        while len(results) > MERGE_WIDTH:
            branches = subtrees(results, max(2, len(results) // MERGE_WIDTH))
            results = [self.client.submit(partial(_merge, work), *branch, pure=False) for branch in branches]
        return work.merge(*gather(self.client, results))


class GraphRunner:
    """Streams a Dask array through its own graph, whose chunks may share work or live on the cluster."""

    def __init__(self, array: Array, client: Client | None) -> None:
        self.chunks, self.client = _chunks(array), client

    def run(self, work: Pass) -> Any:
        from dask import delayed

        evaluate, merge = delayed(partial(_learn_chunk, work)), delayed(partial(_merge, work))
        total = fold(self.chunks, evaluate, merge)
        return gather(self.client, self.client.compute(total)) if self.client else total.compute(scheduler="threads")


def compute_blocks(array: Array) -> list[list[Block]]:
    """Load a Dask array on local threads."""
    from dask import compute

    return [cut_blocks(*chunk) for chunk in compute(*_chunks(array), scheduler="threads")]


def _chunks(array: Array) -> list[tuple[Any, int]]:
    """Each delayed chunk, with the position of its first row."""
    chunks, start = [], 0
    for chunk, length in zip(array.to_delayed().ravel(), array.chunks[0], strict=True):
        chunks.append((chunk, start))
        start += length
    return chunks


def _shares(items: Sequence[T], client: Client) -> list[tuple[Sequence[T], dict[str, Any]]]:
    """Groups of items, dealt evenly to the workers, with the options that place each there while it lives."""
    threads = [worker for worker, count in await_workers(client).items() for _ in range(count)]
    places = [{"workers": [worker], "allow_other_workers": True} for worker in threads]
    return list(zip(subtrees(items, TASKS_A_THREAD * len(places)), cycle(places)))


def _load(group: Group) -> Group:
    return group.loaded()


def _hold(chunks: Sequence[tuple[Any, int]]) -> Group:
    return Group([cut_blocks(*chunk) for chunk in chunks])


def _learn(work: Pass, group: Group) -> Any:
    return work.over_group(group)


def _learn_chunk(work: Pass, chunk: tuple[Any, int]) -> Any:
    return work.over_group(_hold([chunk]))


def _merge(work: Pass, *results: Any) -> Any:
    return work.merge(*results)
