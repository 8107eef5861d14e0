"""Rows that need not fit in memory, and the map-reduce over them that serves every estimator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import getitem
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import psutil
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.runners import ClusterRunner, GraphRunner, Pass, ThreadRunner, compute_blocks
from imshard.learn.spans import Block, Loader, as_floats, block_length, checked_floats, join_spans, working_dtype
from imshard.system.blas import blas_threads, one_blas_thread
from imshard.system.dask_waits import await_workers, gather

if TYPE_CHECKING:
    from dask.array import Array
    from distributed import Client

R = TypeVar("R")

# Blocks are kept between passes if, as float32, they take less than this share of memory.
# The rest is room for float64 rows, for what algorithms remember about them, and for the work itself.
KEPT_SHARE = 0.25


@dataclass(frozen=True)
class RowBlocks:
    """A tall matrix as consecutive blocks of rows.

    Each loader is picklable, may be called many times, and gives a (length, width) array of numbers.
    Work runs on `client`, or else on the current Dask client, or else on local threads.
    """

    loaders: Sequence[Loader]
    lengths: Sequence[int]
    width: int
    client: Client | None = None
    _in_memory: bool = field(default=False, kw_only=True, repr=False)
    _dask_array: Array | None = field(default=None, kw_only=True, repr=False)
    _runner: ThreadRunner | ClusterRunner | GraphRunner | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if len(self.loaders) != len(self.lengths):
            raise UsageError(f"There are {len(self.loaders)} loaders but {len(self.lengths)} lengths.")
        _check_shape(self.shape)

    @classmethod
    def of(cls, loaders: Sequence[Any], client: Client | None) -> RowBlocks:
        """From loaders that know their own `len` and `width`."""
        return cls(loaders, [len(each) for each in loaders], loaders[0].width, client)

    def __len__(self) -> int:
        return int(sum(self.lengths))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise UsageError(f"Expected a 2-D array with at least one row and one column, but the shape is {shape}.")


def is_lazy(X: Any) -> bool:
    """Whether X is a Dask or Zarr array, or another that is read in chunks."""
    return hasattr(X, "chunks") and hasattr(X, "dtype")


def as_blocks(X: Any) -> RowBlocks:
    """View a 2-D NumPy, Dask or Zarr array as row blocks. A NumPy array stays in this process."""
    if isinstance(X, RowBlocks):
        return X
    if not is_lazy(X):
        X = np.asarray(X)
    _check_shape(X.shape)
    if np.dtype(X.dtype).kind not in "biuf":
        raise UsageError(f"Expected real numbers, but the dtype is {X.dtype}.")
    if hasattr(X, "dask"):
        return _dask_blocks(as_dask(X))
    count, width = X.shape
    step = _step(X.chunks[0] if is_lazy(X) and X.chunks else 1, width)
    slices = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    loaders: list[Any] = [partial(getitem, X, each) for each in slices]
    return RowBlocks(loaders, [each.stop - each.start for each in slices], width, _in_memory=not is_lazy(X))


def _step(chunk_length: int, width: int) -> int:
    """Rows to read at a time: whole chunks, unless they are so tall that full rows of them would fill memory."""
    full = block_length(width)
    return min(chunk_length * max(1, full // chunk_length), 8 * full)


def as_dask(X: Any) -> Array:
    """A Dask or Zarr array as a Dask array whose chunks are whole rows."""
    import dask.array

    if not hasattr(X, "dask"):
        return dask.array.from_array(X, chunks=(_step(X.chunks[0] if X.chunks else 1, X.shape[1]), -1), name=False)
    if np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
        _check_shape(X.shape)
    return X.rechunk((_step(max(X.chunks[0]), X.shape[1]), -1))


def _dask_blocks(array: Array) -> RowBlocks:
    loaders = [partial(_compute_chunk, array, number) for number in range(array.numblocks[0])]
    return RowBlocks(loaders, array.chunks[0], array.shape[1], _dask_array=array)


def _compute_chunk(array: Array, number: int) -> NDArray:
    return array.blocks[number].compute()


def mapped(rows: RowBlocks, function: Callable[[NDArray], NDArray]) -> RowBlocks:
    """The same rows with `function`, which keeps their shape, applied as they are loaded."""
    array = rows._dask_array
    if array is not None:
        array = array.map_blocks(partial(_apply, function), meta=np.empty((0, 0), working_dtype(array.dtype)))
    loaders = [partial(_load_and_apply, function, load) for load in rows.loaders]
    return replace(rows, loaders=loaders, _dask_array=array, _runner=None)


def _apply(function: Callable[[NDArray], NDArray], rows: NDArray) -> NDArray:
    return function(as_floats(rows))


def _load_and_apply(function: Callable[[NDArray], NDArray], load: Loader) -> NDArray:
    return _apply(function, load())


def add(first: Any, second: Any) -> Any:
    """Add numbers and arrays, join lists, and do the same member by member for tuples."""
    if isinstance(first, tuple):
        return tuple(add(*pair) for pair in zip(first, second, strict=True))
    return first + second


def map_reduce(rows: RowBlocks, function: Callable[..., R], *arguments: Any, combine: Callable[[R, R], R] = add) -> R:
    """Call `function(block, *arguments)` on every `Block`, and combine the results in row order.

    The blocks and the order of combining are fixed by `rows` alone, so any number of workers gives the same
    result. Both functions must pickle, and must leave their arguments unchanged.
    """
    with _opened(rows, keep=False) as opened:
        assert opened._runner is not None
        return opened._runner.run(Pass(partial(_call, function, arguments), combine))


def _call(function: Callable[..., R], arguments: tuple[Any, ...], block: Block) -> R:
    return function(block, *arguments)


def map_rows(rows: RowBlocks, function: Callable[..., NDArray], *arguments: Any) -> NDArray:
    """Join `function(array, *arguments)` over all blocks into one array in memory."""
    return np.concatenate(map_reduce(rows, _listed, function, arguments))


def _listed(block: Block, function: Callable[..., NDArray], arguments: tuple[Any, ...]) -> list[NDArray]:
    return [function(block.rows, *arguments)]


def take_rows(rows: RowBlocks, positions: NDArray) -> NDArray:
    """The rows at ascending `positions`, in one pass."""
    return np.concatenate(map_reduce(rows, _take, positions))


def _take(block: Block, positions: NDArray) -> list[NDArray]:
    first, last = np.searchsorted(positions, [block.positions.start, block.positions.stop])
    return [block.rows[positions[first:last] - block.start]]


def map_jobs(
    rows: RowBlocks, positions: NDArray, function: Callable[[Any, NDArray], R], jobs: Sequence[Any]
) -> list[R]:
    """`function(job, array)` for each job, in parallel, where the array holds the rows at ascending `positions`."""
    client = client_of(rows)
    if client is None:
        array = take_rows(rows, positions)
        with _local_pool(len(jobs)) as (pool, _):
            return list((pool.map if pool else map)(lambda job: function(job, array), jobs))
    await_workers(client)
    if rows._dask_array is None:
        held = client.submit(partial(take_rows, replace(rows, client=None, _runner=None), positions), pure=False)
    else:
        held = client.submit(checked_floats, client.compute(rows._dask_array[positions]), pure=False)
    return gather(client, [client.submit(partial(_job, function, job), held, pure=False) for job in jobs])


def _job(function: Callable[[Any, NDArray], R], job: Any, array: NDArray) -> R:
    return function(job, array)


def client_of(rows: RowBlocks) -> Client | None:
    """The cluster on which work over these rows runs, if any."""
    return rows.client or (None if rows._in_memory else _current_client())


def sample_rows(rows: RowBlocks, count: int, *, seed: int | np.random.Generator) -> NDArray:
    """Up to `count` different rows, in their order. The choice does not depend on how the rows are cut."""
    return take_rows(rows, sample_positions(len(rows), count, seed=seed))


def sample_positions(total: int, count: int, *, seed: int | np.random.Generator) -> NDArray:
    return np.sort(np.random.default_rng(seed).choice(total, min(count, total), replace=False))


@contextmanager
def kept(X: Any) -> Iterator[RowBlocks]:
    """Row blocks for many passes: held on their workers if they fit, and otherwise read again on each pass."""
    with _opened(as_blocks(X), keep=True) as rows:
        yield rows


@contextmanager
def _opened(rows: RowBlocks, *, keep: bool) -> Iterator[RowBlocks]:
    if rows._runner is not None:
        yield rows
        return
    client = client_of(rows)
    keep = keep and 4 * len(rows) * rows.width < KEPT_SHARE * _memory(client)
    array = rows._dask_array
    spans = join_spans(rows.loaders, rows.lengths, rows.width)
    if array is not None and not keep:
        yield replace(rows, _runner=GraphRunner(array, client))
    elif client is None:
        with _local_runner(spans if array is None else compute_blocks(array), keep=keep) as runner:
            yield replace(rows, _runner=runner)
    elif array is None:
        yield replace(rows, _runner=ClusterRunner.of_spans(spans, client, keep=keep))
    else:
        yield replace(rows, _runner=ClusterRunner.of_array(array, client))


@contextmanager
def _local_runner(spans: Sequence[Any], *, keep: bool) -> Iterator[ThreadRunner]:
    with _local_pool(len(spans)) as (pool, threads):
        yield ThreadRunner(spans, pool, threads, keep=keep)


@contextmanager
def _local_pool(tasks: int) -> Iterator[tuple[ThreadPoolExecutor | None, int]]:
    """Take over the threads that BLAS would use, so that the work between matrix products is parallel too."""
    threads = blas_threads()
    if threads == 1 or tasks == 1:
        yield None, 1
        return
    with one_blas_thread(), ThreadPoolExecutor(threads, "imshard-learn") as pool:
        yield pool, threads


def _current_client() -> Client | None:
    """The default client, except inside a task, which would wait for the very worker that it occupies."""
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client, get_worker

    with suppress(ValueError):
        get_worker()
        return None
    with suppress(ValueError):
        return default_client()
    return None


def _memory(client: Client | None) -> float:
    """Bytes that the workers, or this machine, can hold."""
    here = psutil.virtual_memory().available
    if client is None:
        return here
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return sum(worker["memory_limit"] or here / len(workers) for worker in workers)
