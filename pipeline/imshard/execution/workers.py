"""The Dask cluster of one run: the user's, or a local one that starts when the first task needs it."""

import logging
import secrets
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import threadpool_limits

from imshard.errors import ImshardError, RunError
from imshard.execution.sandbox import call_sandboxed, close_sandboxes

if TYPE_CHECKING:
    from distributed import Client

Result = TypeVar("Result")

_QUIET_DASK = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.scheduler.worker-ttl": None,
}


class Workers:
    """Runs functions as Dask tasks. Use it as a context manager, which stops whatever it started."""

    def __init__(self, count: int | None = None, scheduler: "str | Client | None" = None) -> None:
        self.run = secrets.token_hex(8)
        """Names this run's sandboxes on every worker."""
        self._count, self._scheduler = count, scheduler
        self._started = ExitStack()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.release_sandboxes(ended=True)
        self._started.close()

    @cached_property
    def client(self) -> "Client":
        from distributed import Client

        # Local tasks already have a thread a core, and sums on one thread round the same way on any machine.
        self._started.enter_context(threadpool_limits(1))
        if self._scheduler is None:
            return self._start_local()
        if not isinstance(self._scheduler, str):
            return self._scheduler
        try:
            client = Client(self._scheduler, timeout=20, set_as_default=False)
            self._started.callback(client.close, timeout=5)
            client.wait_for_workers(1, timeout=600)
        except (OSError, ValueError) as error:
            raise RunError(f"Cannot use the Dask scheduler at {self._scheduler}: {error}") from None
        return client

    @property
    def threads(self) -> int:
        """How many tasks can run at once."""
        if self._scheduler is not None:
            return max(1, sum(self.client.nthreads().values()))
        if self._count is None:
            from dask.system import CPU_COUNT

            return int(CPU_COUNT)
        return self._count

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run one task."""
        ((_, result),) = self.stream(function, [arguments])
        return result

    def map(self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]) -> list[Result]:
        """Run a task for each tuple of arguments, and give the results in that order."""
        return [result for _, result in sorted(self.stream(function, calls), key=lambda pair: pair[0])]

    def stream(self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, Result]]:
        """Yield each call's position and result as it ends. Only a few calls a thread are made and held at a time."""
        waiting = enumerate(calls)
        if not (first := list(islice(waiting, 1))):
            return
        from distributed import KilledWorker, as_completed

        positions: dict[str, int] = {}
        running = as_completed(loop=self.client.loop)

        def submit(batch: Iterable[tuple[int, tuple[Any, ...]]]) -> None:
            for position, arguments in batch:
                key = _key(function)
                positions[key] = position
                running.add(self.client.submit(partial(_guarded, function, arguments), key=key, priority=-position))

        try:
            submit([*first, *islice(waiting, 3 * self.threads)])
            for future in running:
                result, position = future.result(), positions.pop(future.key)
                future.release()
                if isinstance(result, ImshardError):
                    raise result
                submit(islice(waiting, 1))
                yield position, result
        except KilledWorker as error:
            raise _kept_dying(function, error) from None
        finally:
            for future in list(running.futures):
                future.release()

    def reduce(
        self,
        function: Callable[..., Any],
        calls: Iterable[tuple[Any, ...]],
        merge: Callable[..., Result],
        *arguments: Any,
    ) -> Result:
        """Run `merge(results, *arguments)` on a worker, with results that go from worker to worker."""
        from distributed import KilledWorker

        parts = [self.client.submit(partial(_guarded, function, each), key=_key(function)) for each in calls]
        merged = self.client.submit(partial(_merged, merge, arguments), parts, key=_key(merge))
        del parts
        try:
            result: Result | ImshardError = merged.result()
        except KilledWorker as error:
            raise _kept_dying(merge, error) from None
        finally:
            merged.release()
        if isinstance(result, ImshardError):
            raise result
        return result

    def warm(self, function: str, *arguments: Any, count: int) -> None:
        """Have up to `count` local sandboxes call `function` now, so that they load while Dask does."""

        def call() -> None:
            with suppress(Exception):  # The task that needs it meets the same error, and reports it.
                call_sandboxed(self.run, 600, function, *arguments)

        if self._scheduler is None:
            for _ in range(min(count, self.threads)):
                threading.Thread(target=call, daemon=True).start()

    def release_sandboxes(self, *, ended: bool = False) -> None:
        """Give back the memory of idle sandboxes; when the run has `ended`, stop busy ones too."""
        if self._scheduler is None:
            close_sandboxes(self.run, ended=ended)
        elif "client" in self.__dict__:
            with suppress(Exception):  # If the cluster has gone, so have they.
                self.client.run(close_sandboxes, self.run, ended=ended, on_error="ignore", callback_timeout=5)

    def _start_local(self) -> "Client":
        """Threads of this process that talk in memory: no port takes tasks, and the heavy work is in sandboxes."""
        import dask
        from distributed import Client, LocalCluster

        with dask.config.set(_QUIET_DASK), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Dask warns when a laptop has no network.
            cluster = LocalCluster(
                n_workers=1,
                threads_per_worker=self.threads,
                processes=False,
                protocol="inproc://",
                memory_limit=0,
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            self._started.callback(_close_quietly, cluster)
            client = Client(cluster, set_as_default=False)
            self._started.callback(_close_quietly, client)
        return client


def _close_quietly(thing: Any) -> None:
    with suppress(TimeoutError):  # A task in a long native call cannot be interrupted.
        thing.close(timeout=3)


def _guarded(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result | ImshardError:
    """An expected error travels as a result, which keeps Dask from logging a traceback for it."""
    try:
        return function(*arguments)
    except ImshardError as error:
        return error


def _merged(merge: Callable[..., Result], arguments: tuple[Any, ...], parts: list[Any]) -> Result | ImshardError:
    return next((part for part in parts if isinstance(part, ImshardError)), None) or _guarded(
        merge, (parts, *arguments)
    )


def _key(function: Callable[..., Any]) -> str:
    return f"{function.__name__.strip('_')}-{secrets.token_hex(16)}"


def _kept_dying(function: Callable[..., Any], error: Exception) -> RunError:
    return RunError(f"Workers kept dying in '{function.__name__.strip('_')}'; they may need more memory. {error}")
