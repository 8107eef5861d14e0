"""Publish: make the draft the store's newest snapshot, unless it changes nothing. Its labels appear with it."""

import time

from imshard.classification.label_import import label_changes
from imshard.errors import RunError
from imshard.execution.job import Draft, Job
from imshard.store import annotations, snapshots
from imshard.store.records import Manifest


class Overtaken(RunError):
    """Another writer published first."""


def publish(job: Job, draft: Draft) -> Draft:
    store, base, config = job.store, job.base, job.config.recorded()
    # Taken before the log is read, so that whatever a person says meanwhile comes after the file's rows.
    order = annotations.next_order(store) if job.config.label_file else 0
    labels = label_changes(job, draft.manifest, warn=True)
    summary = draft.summary.replace(seconds=round(time.monotonic() - job.started, 2))
    if base and base.config == config and _contents(draft.base) == _contents(draft.manifest):
        if len(labels):
            annotations.append(store, labels, order)
        return draft.replace(summary=snapshots.totalled(summary, draft.manifest).replace(snapshot=base.number))
    number = base.number + 1 if base else 1
    entry = annotations.append(store, labels, order, snapshot=number).name if len(labels) else None
    snapshot = snapshots.publish(
        store, number, draft.manifest, action=job.request.action, config=config, summary=summary, labels=entry
    )
    if snapshot is None:
        raise Overtaken(f"Another run published snapshot {number} first. Nothing was lost; run this one again.")
    return draft.replace(summary=snapshot.summary)


def _contents(manifest: Manifest) -> object:
    return manifest.model_dump(mode="json"), [(page.held, page.dropped) for page in manifest.pages]
