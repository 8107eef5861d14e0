"""Inside a flow, run the pipeline with each of its stages as a Prefect task."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

from imshard.execution.progress import Progress, no_progress
from imshard.run import Stage
from imshard.stages.job import Draft, Job
from imshard_flows.task_records import wait_for_task_records

display: ContextVar[Progress] = ContextVar("display", default=no_progress)
"""Where a caller in this process wants progress shown. It cannot be a parameter, since those must be JSON."""


def run_as_tasks(pipeline: Callable[..., Any], artifact: str, /, **arguments: Any) -> dict[str, Any]:
    """Call `imshard.index` or `imshard.train`, and record the plain values of its result under the key `artifact`."""
    started: list[str] = []

    def as_task(stage: Stage) -> Stage:
        def run(job: Job, draft: Draft) -> Draft:
            started.append(stage.__name__)
            # A closure, because Prefect would walk and hash arguments; Dask tasks inside cost far less than its own.
            return task(
                name=stage.__name__,
                cache_policy=NO_CACHE,
                persist_result=False,
                retries=2,
                retry_delay_seconds=[5.0, 30.0],
                retry_condition_fn=_lost_connection,
            )(lambda: stage(job, draft))()

        return run

    try:
        summary = dict(pipeline(progress=display.get(), wrap=as_task, **arguments))
    except Exception:
        wait_for_task_records(len(started))
        raise
    counts = {name: value for name, value in summary.items() if not isinstance(value, dict | list)}
    try:
        get_run_logger().info("%s", counts)
        create_table_artifact([counts], key=artifact)
        wait_for_task_records(len(started))
    except Exception as error:  # The snapshot is published: trouble with Prefect must not say otherwise.
        get_run_logger().warning("Could not record the summary: %s", error)
    return summary


def _lost_connection(_task: Any, _run: Any, state: Any) -> bool:
    """Only an unreachable store or source is worth another try. Finished shards are not made again."""
    error = state.result(raise_on_failure=False)
    return isinstance(getattr(error, "__cause__", None), ConnectionError)
