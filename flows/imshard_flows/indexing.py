"""The index flow: the stages of `imshard.index`, each as a Prefect task."""

from pathlib import Path
from typing import Any

from prefect import flow

import imshard
from imshard_flows.stage_tasks import run_as_tasks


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
    return run_as_tasks(imshard.index, "imshard-summary", **locals() | {"remove_sources": remove_sources or ()})
