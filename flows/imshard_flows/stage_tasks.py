"""Inside a flow, run the pipeline with each of its stages as a Prefect task."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from imshard.execution.job import Draft, Job
from imshard.execution.progress import Progress, no_progress
from imshard.run import Stage
from imshard_flows.reporting import (
    also_in_prefect,
    forwarding_logs,
    record_failures,
    record_summary,
    wait_for_task_records,
)

Result = TypeVar("Result")

RETRY_SECONDS = [5.0, 30.0]

display: ContextVar[Progress] = ContextVar("display", default=no_progress)
"""Where a caller in this process wants progress shown. It cannot be a parameter, since those must be JSON."""


class Tasks:
    """The tasks of one flow run."""

    def __init__(self) -> None:
        self.progress = also_in_prefect(display.get())
        self.started = 0
        self._store = ""

    def run(self, name: str, work: Callable[[], Result]) -> Result:
        """`work` takes no arguments, because Prefect would walk and hash them."""
        self.started += 1
        return task(
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(RETRY_SECONDS),
            retry_delay_seconds=RETRY_SECONDS,
            retry_condition_fn=_lost_connection,
        )(lambda: work())()

    def wrap(self, stage: Stage) -> Stage:
        """One task a stage: the Dask tasks inside it cost far less than Prefect's own."""

        def run(job: Job, draft: Draft) -> Draft:
            self._store = job.store.location
            return self.run(stage.__name__, partial(stage, job, draft))

        return run

    def record(self, artifact: str, summary: Mapping[str, Any]) -> None:
        with _after_the_work("the summary"):
            record_summary(artifact, summary)
            if summary.get("failed"):
                record_failures(self._store, summary["snapshot"])


@contextmanager
def flow_tasks() -> Iterator[Tasks]:
    """Within the block the library's log goes to the flow run's. When it ends, the server has every task's record."""
    tasks = Tasks()
    try:
        with forwarding_logs():
            yield tasks
    except Exception:  # But not an interruption, which should be prompt.
        _await_records(tasks)
        raise
    _await_records(tasks)


def run_as_tasks(pipeline: Callable[..., Any], artifact: str, /, **arguments: Any) -> dict[str, Any]:
    """Call `imshard.index` or `imshard.train`, and record the plain values of its result under the key `artifact`."""
    with flow_tasks() as tasks:
        summary = dict(pipeline(progress=tasks.progress, wrap=tasks.wrap, **arguments))
        tasks.record(artifact, summary)
    return summary


def _await_records(tasks: Tasks) -> None:
    with _after_the_work("the tasks"):
        wait_for_task_records(tasks.started)


@contextmanager
def _after_the_work(what: str) -> Iterator[None]:
    """The run's outcome is settled: trouble with Prefect must not change it."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("Could not record %s: %s", what, error)


def _lost_connection(_task: Any, _run: Any, state: Any) -> bool:
    """Only an unreachable store or source is worth another try. Finished shards are not made again."""
    error = state.result(raise_on_failure=False)
    return isinstance(getattr(error, "__cause__", None), ConnectionError)
