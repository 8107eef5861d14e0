"""The threads of the matrix library behind NumPy, whose limit belongs to the whole process."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401  (The controller sees only the libraries that are loaded.)
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@cache
def _controller() -> ThreadpoolController:
    """OpenBLAS and MKL. FAISS's own copy runs on OpenMP, whose limit belongs to the calling thread."""
    return ThreadpoolController().select(threading_layer=["pthreads", "intel", "gnu"])


def blas_threads() -> int:
    """How many threads a matrix product may use just now."""
    return max((library["num_threads"] for library in _controller().info()), default=os.cpu_count() or 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep each product on its caller's thread. Holders may overlap, and the last to leave restores the limit."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
