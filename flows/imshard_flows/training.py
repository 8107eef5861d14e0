"""The train flow: the stages of `imshard.train`, each as a Prefect task."""

from pathlib import Path
from typing import Any

from prefect import flow

import imshard
from imshard_flows.stage_tasks import run_as_tasks


@flow(name="imshard-train", persist_result=False)
def train_flow(
    labels: str | Path | None = None,
    store: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    config: str | Path | None = None,
    settings: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Fit the classifier, label every stored image, and return the held-out report.

    The parameters are those of `imshard.train`.
    """
    return run_as_tasks(imshard.train, "imshard-training", **locals())
