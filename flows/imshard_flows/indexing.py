"""The index flow: the stages of `imshard.index`, each as a Prefect task."""

from contextvars import ContextVar
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

import imshard
from imshard.execution.progress import Progress, no_progress
from imshard.run import Stage
from imshard.stages.job import Draft, Job
from imshard_flows.task_records import wait_for_task_records

display: ContextVar[Progress] = ContextVar("display", default=no_progress)
"""Where a caller in this process wants progress shown. It cannot be a parameter, since those must be JSON."""


@flow(name="imshard-index", persist_result=False)
def index_flow(
    sources: list[str | Path] | str | Path | None = None,
    store: str | Path | None = None,
    profile: str | None = None,
    labels: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    config: str | Path | None = None,
    settings: dict[str, Any] | None = None,
    refit: bool = False,
    allow_deletions: bool = False,
    retry_failed: bool = False,
    remove_sources: list[str] | None = None,
    move_sources: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Bring a store up to date with its sources, and return the run's summary.

    The parameters are those of `imshard.index`. A failed or refused run is a failed flow run.
    """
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
        summary = imshard.index(
            sources,
            store=store,
            profile=profile,
            labels=labels,
            workers=workers,
            scheduler=scheduler,
            config=config,
            settings=settings,
            refit=refit,
            allow_deletions=allow_deletions,
            retry_failed=retry_failed,
            remove_sources=remove_sources or (),
            move_sources=move_sources,
            progress=display.get(),
            wrap=as_task,
        ).model_dump()
    except Exception:
        wait_for_task_records(len(started))
        raise
    counts = {name: value for name, value in summary.items() if name != "stages"}
    try:
        get_run_logger().info("%s", counts)
        create_table_artifact([counts], key="imshard-summary")
        wait_for_task_records(len(started))
    except Exception as error:  # The snapshot is published: trouble with Prefect must not say otherwise.
        get_run_logger().warning("Could not record the summary: %s", error)
    return summary


def _lost_connection(_task: Any, _run: Any, state: Any) -> bool:
    """Only an unreachable store or source is worth another try. Finished shards are not made again."""
    error = state.result(raise_on_failure=False)
    return isinstance(getattr(error, "__cause__", None), ConnectionError)
