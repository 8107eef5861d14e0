"""What a flow run shows in Prefect's UI: progress, the library's warnings, and tables.

None of it is worth failing a run for, so trouble with the server only ends the reporting.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

import imshard
from imshard.execution.progress import Advance, Progress

UPDATE_SECONDS = 5.0
"""Between updates of a bar, and before it first appears: a quick step costs no request."""
FAILURES_SHOWN = 200


def also_in_prefect(display: Progress) -> Progress:
    """Progress that goes to `display`, and to a progress artifact of the running task."""

    @contextmanager
    def progress(label: str, total: int | None) -> Iterator[Advance]:
        get_run_logger().info("%s", f"{label}: {total:,}" if total else label)
        bar = _Bar(label, total or 0)
        with display(label, total) as advance:

            def advance_both(count: int) -> None:
                advance(count)
                bar.advance(count)

            yield advance_both

    return progress


class _Bar:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._artifact: UUID | None = None
        self._shown = time.monotonic()

    def advance(self, count: int) -> None:
        self._done += count
        finished = self._artifact is not None and self._done >= self._total
        if not self._total or not (finished or time.monotonic() - self._shown >= UPDATE_SECONDS):
            return
        percent, text = min(100.0, 100 * self._done / self._total), f"{self._label}: {self._done:,} of {self._total:,}"
        try:
            if self._artifact is None:
                self._artifact = create_progress_artifact(percent, description=text)  # type: ignore[assignment]
            else:
                update_progress_artifact(self._artifact, percent, description=text)
        except Exception as error:
            get_run_logger().warning("Could not record progress: %s", error)
            self._total = 0
        self._shown = time.monotonic()


@contextmanager
def forwarding_logs() -> Iterator[None]:
    """Add the library's log records to the current flow run's."""
    context = copy_context()

    class Forward(APILogHandler):
        def emit(self, record: logging.LogRecord) -> None:
            context.copy().run(super().emit, record)  # Dask's threads know neither the run nor its server.

    logger, handler = logging.getLogger("imshard"), Forward()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def record_summary(key: str, summary: Mapping[str, Any]) -> None:
    """Log the plain values of a result, and keep them as a table artifact."""
    counts = {name: value for name, value in summary.items() if not isinstance(value, dict | list)}
    get_run_logger().info("%s", counts)
    create_table_artifact([counts], key=key)


def record_failures(store: str, snapshot: int) -> None:
    """A table artifact of the first files that failed, each with its reason."""
    collection = imshard.open(store, snapshot=snapshot)
    failed = collection.status()["failed"]
    rows = collection.errors(min(failed, FAILURES_SHOWN)).to_pylist()
    text = f"{len(rows):,} of the {failed:,} files that failed. `imshard errors` lists them all."
    create_table_artifact(rows, key="imshard-failed-files", description=text)


_PATIENCE_SECONDS = 10


def wait_for_task_records(count: int) -> None:
    """Return when the server shows `count` finished tasks for the current flow run, or patience runs out."""
    ours = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run.id]))
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(flow_run_filter=ours)
            if sum(run.state is not None and run.state.is_final() for run in runs) >= count:
                return
            time.sleep(0.1)
