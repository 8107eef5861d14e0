"""Publish: make the draft the store's newest snapshot, unless it changes nothing."""

import time

from imshard.errors import RunError
from imshard.stages.job import Draft, Job
from imshard.stages.labels import match_labels, save_labels
from imshard.store import snapshots
from imshard.store.records import Manifest


class Overtaken(RunError):
    """Another writer published first."""


def publish(job: Job, draft: Draft) -> Draft:
    store, base, config = job.store, job.base, job.config
    labels = (
        match_labels(store, draft.manifest, config.label_file, config.limits.retries) if config.label_file else None
    )
    summary = draft.summary.replace(seconds=round(time.monotonic() - job.started, 2))
    if base and base.config == config.recorded() and _same(snapshots.read_manifest(store, base), draft.manifest):
        summary = snapshots.totalled(summary, draft.manifest).replace(snapshot=base.number)
    else:
        number = base.number + 1 if base else 1
        snapshot = snapshots.publish(
            store, number, draft.manifest, action=job.request.action, config=config.recorded(), summary=summary
        )
        if snapshot is None:
            raise Overtaken(f"Another run published snapshot {number} first. Nothing was lost; run this one again.")
        summary = snapshot.summary
    if labels is not None:
        save_labels(store, labels)
    return draft.replace(summary=summary)


def _same(stored: Manifest, draft: Manifest) -> bool:
    return stored.model_dump(mode="json") == draft.model_dump(mode="json")
