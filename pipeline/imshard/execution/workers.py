"""The Dask cluster of one run: the user's, or a local one that starts when the first task needs it."""

import logging
import secrets
import threading
import time
from asyncio import to_thread
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import islice
from pkgutil import resolve_name
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from threadpoolctl import threadpool_limits

from imshard import __version__, execution
from imshard.config.settings import ClusterAccess
from imshard.errors import ImshardError, RunError
from imshard.execution.sandbox import call_sandboxed, close_sandboxes
from imshard.system.allocator import keep_freed_memory
from imshard.system.dask_waits import RECOUNT_SECONDS, await_workers, explained, gather, patient_for

if TYPE_CHECKING:
    from distributed import Client, Future

log = logging.getLogger(__name__)

Result = TypeVar("Result")

CALLS_A_THREAD = 3
"""So many tasks are in flight for each thread of the cluster."""


class Workers:
    """Runs functions as Dask tasks. Use it as a context manager, which stops whatever it started."""

    def __init__(
        self, count: int | None = None, scheduler: "str | Client | None" = None, access: ClusterAccess | None = None
    ) -> None:
        self.run = secrets.token_hex(8)
        """Names this run's sandboxes on every worker."""
        self._count, self._scheduler, self._access = count, scheduler, access or ClusterAccess()
        self.remote = scheduler is not None or self._access.cluster is not None
        """Whether tasks run in other processes, which may see other files and have other packages."""
        self._started = ExitStack()
        self._warming: list[threading.Thread] = []
        self._counted = (-float(RECOUNT_SECONDS), 0)

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with self._started:
                self.release_sandboxes(ended=True)
        except Exception as error:  # The run's outcome is settled, and an error would say that it had failed.
            log.warning("The Dask cluster did not close cleanly: %s", error)

    @cached_property
    def client(self) -> "Client":
        # Local tasks already have a thread a core, and sums on one thread round the same way on any machine.
        self._started.enter_context(threadpool_limits(1))
        if not self.remote:
            return execution.dask_clusters.start_local(self._started, self.threads)
        if isinstance(self._scheduler, str):
            client = execution.dask_clusters.connect(self._started, self._scheduler, self._access)
        else:
            client = self._scheduler or execution.dask_clusters.start_cluster(self._started, self._access)
        self._started.enter_context(patient_for(client, self._access.wait_seconds))
        with explained():
            await_workers(client)
            _check_versions(client)
        return client

    @property
    def threads(self) -> int:
        """How many tasks can run at once, as workers come and go. An adaptive cluster counts as fully grown."""
        if not self.remote:
            from dask.system import CPU_COUNT

            return self._count or int(CPU_COUNT)
        if time.monotonic() - self._counted[0] >= RECOUNT_SECONDS:
            present = await_workers(self.client).values()
            most = self._access.maximum if self._scheduler is None else None
            self._counted = (time.monotonic(), max(sum(present), (most or 0) * max(present)))
        return self._counted[1]

    def check_each(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call `function` once on every worker, and name those on which it raises an ImshardError."""
        with explained():
            answers = self.client.run(_problem_with, function, arguments, on_error="return")
        _refuse(_of_present(answers))

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run one task."""
        ((_, result),) = self.stream(function, [arguments])
        return result

    def map(self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]) -> list[Result]:
        """Run a task for each tuple of arguments, and give the results in that order."""
        return list(in_order(self.stream(function, calls)))

    def stream(self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, Result]]:
        """Yield each call's position and result as it ends. Only a few calls a thread are made and held at a time."""
        waiting = enumerate(calls)
        running: dict[Future, int] = {}
        ended: SimpleQueue[Future] = SimpleQueue()

        def submit(count: int) -> None:
            for position, arguments in islice(waiting, max(0, count)):
                task, client = partial(_on_worker if self.remote else _guarded, function, arguments), self.client
                self._await_warming()
                future = client.submit(task, key=_key(function), priority=-position)
                running[future] = position
                future.add_done_callback(ended.put)

        try:
            submit(1)  # With no calls, no cluster is started.
            if not running:
                return
            with explained():
                while True:
                    submit(CALLS_A_THREAD * self.threads - len(running))
                    if not running:
                        return
                    try:
                        future = ended.get(timeout=RECOUNT_SECONDS)
                    except Empty:
                        continue
                    result, position = _taken(future), running.pop(future)
                    yield position, result
        finally:
            for future in running:
                future.release()

    def warm(self, function: str, *arguments: Any, count: int) -> None:
        """Have up to `count` local sandboxes call `function` now, so that they load while Dask does."""

        def call() -> None:
            with suppress(Exception):  # The task that needs it meets the same error, and reports it.
                call_sandboxed(self.run, 600, function, *arguments)

        if not self.remote:
            self._await_warming()
            self._warming = [threading.Thread(target=call, daemon=True) for _ in range(min(count, self.threads))]
            for thread in self._warming:
                thread.start()

    def _await_warming(self) -> None:
        """A task that found every sandbox still loading would start yet another."""
        while self._warming:
            self._warming.pop().join()

    def release_sandboxes(self, *, ended: bool = False) -> None:
        """Give back the memory of idle sandboxes; when the run has `ended`, stop busy ones too."""
        if not self.remote:
            close_sandboxes(self.run, ended=ended)
        elif "client" in self.__dict__:
            with suppress(Exception):  # If the cluster has gone, so have they.
                self.client.run(close_sandboxes, self.run, ended=ended, on_error="ignore", callback_timeout=5)


def in_order(results: Iterable[tuple[int, Result]]) -> Iterator[Result]:
    """What `stream` yields, by position. Only those that ended before their turn are held."""
    early: dict[int, Result] = {}
    turn = 0
    for position, result in results:
        early[position] = result
        while turn in early:
            yield early.pop(turn)
            turn += 1


def _check_versions(client: "Client") -> None:
    """Asks with a function of the standard library, so that a process without imshard can answer too."""
    versions = client.run(resolve_name, "imshard:__version__", on_error="return")
    _refuse({worker: version_problem(answer, __version__) for worker, answer in _of_present(versions).items()})
    try:
        version = client.run_on_scheduler(resolve_name, "imshard:__version__")  # It unpickles every task.
    except ImportError as error:
        version = error
    if problem := version_problem(version, __version__):
        raise RunError(f"The Dask scheduler cannot take part. {problem}")


def version_problem(theirs: object, ours: str) -> str | None:
    """What is wrong with a process that has this version of imshard, or met this error in importing it."""
    if isinstance(theirs, Exception):
        return f"It cannot import imshard ({theirs}). Install imshard {ours} there."
    return None if theirs == ours else f"It has imshard {theirs}, and this run has {ours}. Install the same on both."


def _refuse(problems: Mapping[str, object]) -> None:
    if unfit := sorted(worker for worker, problem in problems.items() if problem):
        named = ", ".join(unfit[1:4]) + (", ..." if len(unfit) > 4 else "")
        others = f" {len(unfit) - 1} more cannot either: {named}." if named else ""
        raise RunError(f"Worker {unfit[0]} cannot take part. {problems[unfit[0]]}{others}")


def _of_present(answers: Mapping[str, object]) -> dict[str, object]:
    """A worker that left before it answered will get no tasks, and so needs no check."""
    return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}


async def _problem_with(function: Callable[..., Any], arguments: tuple[Any, ...]) -> str | None:
    result = await to_thread(_guarded, function, arguments)  # The worker's own loop must go on sending heartbeats.
    return str(result) if isinstance(result, ImshardError) else None


def _taken(future: "Future") -> Any:
    try:
        result = gather(future.client, future)
    finally:
        future.release()
    if isinstance(result, ImshardError):
        raise result
    return result


def _on_worker(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result | ImshardError:
    keep_freed_memory()
    return _guarded(function, arguments)


def _guarded(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result | ImshardError:
    """An expected error travels as a result, which keeps Dask from logging a traceback for it."""
    try:
        return function(*arguments)
    except ImshardError as error:
        return error


def _key(function: Callable[..., Any]) -> str:
    return f"{function.__name__.strip('_')}-{secrets.token_hex(16)}"
