"""Build or update a store: the order of the stages, the lease, and the clean-up."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from imshard import learn
from imshard.classification.label_files import read_labels
from imshard.config import BuildSettings, Config
from imshard.config.layers import Layer, read_layers, resolve
from imshard.execution.job import Draft, Job, Request
from imshard.execution.progress import Progress, no_progress
from imshard.features import create_descriptor
from imshard.stages import classify
from imshard.stages.cluster import cluster
from imshard.stages.dry_run import estimate
from imshard.stages.extract import extract
from imshard.stages.index import index as build_index
from imshard.stages.link import link
from imshard.stages.project import project
from imshard.stages.publish import Overtaken, publish
from imshard.stages.scan import scan
from imshard.store.files import Store
from imshard.store.leases import hold_lease, leaving_no_folder
from imshard.store.locations import Location
from imshard.store.records import Snapshot, Summary
from imshard.store.snapshots import latest_snapshot, require_snapshot

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

Stage = Callable[[Job, Draft], Draft]

_FROM_FEATURES: tuple[Stage, ...] = (project, build_index, link, cluster)
STAGES: tuple[Stage, ...] = (scan, extract, *_FROM_FEATURES, classify.classify, publish)
MAINTENANCE: tuple[Stage, ...] = (extract, *_FROM_FEATURES, classify.classify, publish)
_ATTEMPTS = 4
_ROUTINE = ("index", "train", "maintenance")
"""A run may build on these. After a rollback or a repair, somebody should look first."""


def index(
    sources: Location | Sequence[Location] | None = None,
    *,
    store: Location | None = None,
    profile: str | None = None,
    labels: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    refit: bool = False,
    dry_run: bool = False,
    allow_deletions: bool = False,
    retry_failed: bool = False,
    remove_sources: Sequence[Location] = (),
    move_sources: Mapping[Any, Location] | None = None,
    progress: Progress = no_progress,
    wrap: Callable[[Stage], Stage] | None = None,
) -> Summary:
    """Bring the store up to date with its sources, after adding any that are named.

    `settings` holds any key of config.yaml, nested or dotted, and `config` names such a file. Work runs on `client`,
    or at the `scheduler` address, or else on a local cluster. `move_sources` maps old roots to new ones. `wrap` is
    applied to each stage, which is how a flow makes it a task. If this raises, the store is as it was.
    """
    named = [sources] if isinstance(sources, str | os.PathLike) else sources
    given = {"store": store, "profile": profile, "labels": labels, "workers": workers, "scheduler": scheduler}
    layers = read_layers(settings, config, sources=[os.fspath(source) for source in named] if named else None, **given)
    moves = [(os.fspath(old), os.fspath(new)) for old, new in (move_sources or {}).items()]
    request = Request(
        "index", refit, dry_run, allow_deletions, retry_failed, [os.fspath(each) for each in remove_sources], moves
    )
    files = Store(resolve(layers).store)
    base = latest_snapshot(files)
    job = Job.of(_checked(layers, base), request, files, base, client, progress)
    return estimate(job) if dry_run else _run(STAGES, job, wrap).summary


def train(
    labels: Location | None = None,
    *,
    store: Location | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: "Client | None" = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: Progress = no_progress,
    wrap: Callable[[Stage], Stage] | None = None,
) -> dict[str, Any]:
    """Fit the classifier to the store's labels, after adding any that are given, and label every stored image.

    It reads no source, and of the settings that shape a store it takes only `classifier`. The other arguments are
    those of `index`. The result is `Collection.classifier()`, with the `snapshot` and the `seconds` taken.
    """
    layers = read_layers(settings, config, store=store, labels=labels, workers=workers, scheduler=scheduler)
    files = Store(resolve(layers).store)
    base = require_snapshot(files)
    resolved = _as_built(_checked([*layers, {"classifier.enabled": True}], base), base, "classifier", "folder_labels")
    # A projection that learns from labels changes with them, and so does all that is built on it.
    stages = (*(_FROM_FEATURES if resolved.projection.learns_from_labels else ()), classify.train, publish)
    draft = _run(stages, Job.of(resolved, Request("train"), files, base, client, progress), wrap)
    return draft.report | {"snapshot": draft.summary.snapshot, "seconds": draft.summary.seconds}


def maintain(
    store: Location | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    config: Location | None = None,
    progress: Progress = no_progress,
) -> Summary:
    """Merge small segments, and make again what a repair dropped.

    It lists no source and takes up no new setting or label file: those are for the next `index` to act on.
    """
    asked = resolve(read_layers(file=config, store=store, workers=workers, scheduler=scheduler))
    files = Store(asked.store)
    base = require_snapshot(files)
    resolved = _as_built(asked, base).model_copy(update={"labels": None})
    return _run(MAINTENANCE, Job.of(resolved, Request("maintenance"), files, base, None, progress)).summary


def _as_built(asked: Config, base: Snapshot, *excepted: str) -> Config:
    """`asked`, with the settings that shape a store as they are in `base`."""
    built = resolve([], base.config)
    return asked.model_copy(
        update={name: getattr(built, name) for name in BuildSettings.model_fields.keys() - excepted}
    )


def _run(stages: Sequence[Stage], job: Job, wrap: Callable[[Stage], Stage] | None = None) -> Draft:
    """Run the stages under a lease, and again on the new snapshot if another run publishes first."""
    attempts = iter(range(1, _ATTEMPTS))
    with leaving_no_folder(job.store), job.workers, hold_lease(job.store, job.generation), job.clearing_scratch():
        while True:
            try:
                return _run_stages(stages, job, wrap)
            except Overtaken:
                base = require_snapshot(job.store)
                if base.action not in _ROUTINE or base.config != job.config.recorded() or not next(attempts, 0):
                    raise
                log.info("Another run published snapshot %d first. Building on it.", base.number)
                job = replace(job, base=base)


def _checked(layers: list[Layer], base: Snapshot | None) -> Config:
    """The settings, with everything refused that can be before any work starts."""
    config = resolve(layers, base.config if base else None)
    for name, options in (*config.descriptors.items(), *config.teacher.items()):
        create_descriptor(name, options)
    if config.classifier.members or config.classifier.options:
        learn.create_members(
            {name: {} for name in config.classifier.members or ()} | (config.classifier.options or {}), 0
        )
    if config.label_file:
        read_labels(config.label_file, config.limits.retries)
    return config


def _run_stages(stages: Sequence[Stage], job: Job, wrap: Callable[[Stage], Stage] | None) -> Draft:
    draft = job.first_draft()
    for stage in stages:
        start = time.monotonic()
        draft = (wrap(stage) if wrap else stage)(job, draft)
        if not (draft.plan or draft.patch):
            job.clear_scratch()
        pa.default_memory_pool().release_unused()
        seconds = draft.summary.stages | {stage.__name__: round(time.monotonic() - start, 2)}
        draft = draft.replace(summary=draft.summary.replace(stages=seconds))
    return draft
