"""How queries use the cores: a thread a batch, and never a pool of threads inside one.

A query is a few small products. BLAS's threads and FAISS's would spin against each other, and on a busy machine make
it ten times slower.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

from imshard.system.blas import one_blas_thread

Item = TypeVar("Item")

_MOST_THREADS = 16


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep FAISS and the matrix library on the calling thread."""
    import faiss  # Stages are decorated with this, and a night with no change never needs it.

    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        with one_blas_thread():
            yield
    finally:
        faiss.omp_set_num_threads(before)


def in_parallel(function: Callable[[Item], Any], items: Iterable[Item]) -> Iterator[Any]:
    """`map` on a thread a core, holding only a few items at a time. A single item needs no thread."""
    function, items = one_thread()(function), iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    ahead: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(first, items):
            ahead.append(pool.submit(function, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
