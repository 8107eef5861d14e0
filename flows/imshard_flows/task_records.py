"""Prefect records tasks in the background, and a server that stops with this process would drop the last ones."""

import time

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.runtime import flow_run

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
