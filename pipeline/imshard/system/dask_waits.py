"""The one way to wait for a Dask cluster. Dask's own waits never end once the last worker has gone."""

import math
import time
from asyncio import run_coroutine_threadsafe
from collections.abc import Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from imshard.errors import RunError

if TYPE_CHECKING:
    from distributed import Client

RECOUNT_SECONDS = 1

_patience: dict[str, float] = {}


@contextmanager
def patient_for(client: "Client", seconds: float) -> Iterator[None]:
    """Within the block, a wait fails once this cluster has had no worker for so long. Elsewhere it has no limit."""
    _patience[client.id] = seconds
    try:
        yield
    finally:
        _patience.pop(client.id, None)


def await_workers(client: "Client") -> dict[str, int]:
    """The threads of each worker, by its address, once there is one."""
    seconds = _patience.get(client.id, math.inf)
    deadline = time.monotonic() + seconds
    with explained():
        while True:
            if client.status != "running" or client.scheduler is None:
                raise CancelledError
            if present := client.nthreads():
                return dict(present)
            if time.monotonic() > deadline:
                raise RunError(
                    f"The Dask cluster has had no worker for {seconds:g} s (dask.wait_seconds). "
                    "Start some and run again; finished shards are kept."
                )
            time.sleep(0.2)


def gather(client: "Client", futures: Any) -> Any:
    """`client.gather`. A finished task's result can die with its worker, so fetching is watched as well."""
    with explained():
        loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        fetching = run_coroutine_threadsafe(client.gather([futures], asynchronous=True), loop)
        try:
            while not wait([fetching], RECOUNT_SECONDS).done:
                await_workers(client)
            return fetching.result()[0]
        finally:
            fetching.cancel()


@contextmanager
def explained() -> Iterator[None]:
    """Turn Dask's ways of saying that a cluster has failed into errors with a remedy."""
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker as error:
        name = str(error.task).rpartition("-")[0].strip("_")
        raise RunError(f"Workers kept dying in '{name}'; they may need more memory. {error}") from None
    except (CancelledError, ClosedClientError, CommClosedError):
        raise RunError("The Dask scheduler was lost. Run again when it is back; finished shards are kept.") from None
