"""The maintenance flow: verify a store, merge its small segments, and free its unused files."""

from pathlib import Path
from typing import Any

from prefect import flow

import imshard
from imshard.config.layers import read_layers, resolve
from imshard.run import maintain
from imshard.store.maintenance import KEEP_DAYS, Checked
from imshard_flows.stage_tasks import flow_tasks


@flow(name="imshard-maintenance", persist_result=False)
def maintenance_flow(
    store: str | Path | None = None,
    repair: bool = False,
    keep_days: float = KEEP_DAYS,
    workers: int | None = None,
    scheduler: str | None = None,
    config: str | Path | None = None,
) -> dict[str, Any]:
    """Check every file, compact, then delete what no snapshot has used for `keep_days`.

    Damage fails the flow run before anything is changed, unless `repair` allows the damaged parts to be made again.
    """
    location = resolve(read_layers(file=config, store=store)).store
    with flow_tasks() as tasks:
        checked = tasks.run("check", lambda: _check(location, repair))
        options: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "config": config}
        compacted = tasks.run("compact", lambda: maintain(location, progress=tasks.progress, **options))
        freed = tasks.run("gc", lambda: imshard.gc(location, keep_days=keep_days))
        summary = {
            "snapshot": compacted.snapshot,
            "checked_files": checked.files,
            "repaired_files": len(checked.damaged),
            "freed_files": freed.files,
            "freed_bytes": freed.bytes,
        }
        tasks.record("imshard-maintenance", summary)
    return summary


def _check(store: str, repair: bool) -> Checked:
    checked = imshard.check(store, repair=repair)
    checked.require_whole("this flow with `repair`")
    return checked
