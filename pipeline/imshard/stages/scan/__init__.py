"""Scan: find what changed in the sources, and save a plan of shards."""

from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.errors import RunError
from imshard.execution.blame import map_sandboxed
from imshard.execution.job import Draft, Job
from imshard.execution.sandbox import SandboxLost
from imshard.extraction.preflight import check_workers
from imshard.extraction.recipes import DESCRIBING, Recipe, given_vectors, pin_descriptors
from imshard.extraction.shards import cut_shards, pack, spans_of
from imshard.stages.scan.changes import STORED_COLUMNS, Changes, compare
from imshard.stages.scan.inventory import choose_sources, take_inventory
from imshard.stages.scan.refusals import given_width, refuse_mass_deletion
from imshard.stages.scan.returns import digests_unless_back, with_last_places
from imshard.store.files import parquet_table
from imshard.store.locations import absolute
from imshard.store.records import Manifest
from imshard.store.retired import Past, read_retired
from imshard.store.rows import SKIPPED, WHEREABOUTS, gather_rows, has_status

UNREAD = -1
"""The shard of rows that need no reading: skipped files, and those that the listing already found wanting."""
_EARLY_SANDBOXES = 4


def scan(job: Job, draft: Draft) -> Draft:
    if job.base is None:  # A first run is sure to have work, so sandboxes can start during the listing.
        job.workers.warm(f"{DESCRIBING}:wake", count=_EARLY_SANDBOXES)
    draft, changes = survey(job, draft)
    if len(changes.arrivals) or len(changes.patch) or job.request.refit:
        check_workers(job, changes.arrivals)
    folder = job.folder("runs/plans")
    if len(changes.arrivals):
        plan = _planned(job, draft.manifest, changes.arrivals)
        draft = draft.replace(plan=job.store.write_table(f"{folder}/plan", plan))
    if len(changes.patch):
        draft = draft.replace(patch=job.store.write_table(f"{folder}/patch", changes.patch))
    return draft


def survey(job: Job, draft: Draft) -> tuple[Draft, Changes]:
    """Everything that `scan` finds out, with nothing planned."""
    manifest = draft.manifest
    sources = choose_sources(job, manifest.sources)
    stored, renamed = _stored_rows(job, manifest)
    inventory = take_inventory(job, sources, manifest, stored)
    listing = inventory.listing
    if job.base is None and has_status(listing, SKIPPED).all():
        others = f", only {len(listing):,} other files" if len(listing) else ""
        raise RunError(f"No images were found in {', '.join(source.location for source in sources)}{others}.")
    width = given_width(listing, manifest)
    descriptors = given_vectors(width) if width else pin_descriptors(job.config.descriptors)
    limits_changed = job.base is not None and job.base.config.get("limits") != job.config.limits.model_dump()
    retry_failed = job.request.retry_failed or limits_changed

    def hasher(files: pa.Table) -> pa.Array:
        return digests_unless_back(files, read_retired(job.store, manifest), stored, partial(_digests, job))

    changes = compare(listing, stored, renamed, hasher, retry_failed=retry_failed)
    if not job.request.allow_deletions:
        refuse_mass_deletion(sources, stored, changes.removed, listing)
    draft = draft.with_manifest(
        sources=sources, columns=inventory.columns, descriptors=descriptors, reopen=inventory.shadowed
    )
    return draft.counting(moved=changes.moved, removed=int(changes.removed.sum())), changes


def _stored_rows(job: Job, manifest: Manifest) -> tuple[pa.Table, NDArray[np.bool_]]:
    """Every stored row, with its path under its source's new root, and which rows that changed."""
    stored = gather_rows(job.store, manifest.segments, STORED_COLUMNS, indexed=False)
    paths = stored["path"]
    renamed = np.zeros(len(stored), bool)
    for old, new in (map(absolute, pair) for pair in job.request.move_sources):
        under = pc.or_(pc.starts_with(paths, f"{old}/"), pc.starts_with(paths, f"{old}#"))
        paths = pc.if_else(under, pc.utf8_replace_slice(paths, 0, len(old), new), paths)
        renamed |= np.asarray(under)
    return stored.set_column(0, "path", paths), renamed


def _digests(job: Job, rows: pa.Table) -> pa.Array:
    spans = spans_of(cut_shards(rows["size"].to_numpy(), 16 * job.config.shard_size, job.workers.threads))
    calls = ((job.workers.run, pack(rows.select(WHEREABOUTS).slice(*span)), job.config.limits) for span in spans)
    digests = job.map("Comparing", [length for _, length in spans], _hash, calls) if spans else []
    return pa.array(digests, pa.binary(16))


def _hash(run: str, packed: bytes, limits: Limits) -> list[bytes | None]:
    """A file that loses its sandbox has no digest. It goes on to extraction, which says what is wrong with it."""
    members = parquet_table(packed)
    digests = map_sandboxed(run, limits.stall_seconds, f"{DESCRIBING}:hash_members", len(members), members, limits)
    return [None if isinstance(each, SandboxLost) else each for each in digests]


def _planned(job: Job, manifest: Manifest, arrivals: pa.Table) -> pa.Table:
    """The rows in order of `shard`. Those that an unfinished run had planned stay together, so that its work counts."""
    recipe, past = Recipe.whole(manifest, job.config.limits), Past(job.store)
    arrivals = with_last_places(arrivals, read_retired(job.store, manifest), past, recipe, partial(_digests, job))
    to_read = pc.is_null(arrivals["status"]).to_numpy()
    shards = np.full(len(arrivals), UNREAD, np.int32)
    for number, (_, positions, _) in enumerate(past.holding(arrivals)):
        shards[positions] = number
    for earlier in _unfinished_plans(job):
        theirs = np.asarray(earlier["shard"].take(pc.index_in(arrivals["path"], earlier["path"])).fill_null(UNREAD))
        adopted = to_read & (shards == UNREAD) & (theirs != UNREAD)
        shards[adopted] = theirs[adopted] + shards.max() + 1
    rest = to_read & (shards == UNREAD)
    longest = job.config.shard_size * recipe.kind.shard_scale
    if rest.any():
        shards[rest] = cut_shards(arrivals["size"].to_numpy()[rest], longest, job.workers.threads) + shards.max() + 1
    plan = arrivals.append_column("shard", pa.array(shards))
    return plan if (np.diff(shards) >= 0).all() else plan.take(np.argsort(shards, kind="stable"))


def _unfinished_plans(job: Job) -> list[pa.Table]:
    """The newest few plans for this generation. They only group files, so a damaged one can do no harm."""
    with job.store.access("list", "runs/plans"):
        entries = list(job.store.objects.list("runs/plans"))
    prefix = f"runs/plans/{job.generation:08d}-"
    ours = [entry for entry in entries if entry.name.startswith(prefix) and entry.name.endswith("/plan.parquet")]
    plans = []
    for entry in sorted(ours, key=lambda entry: -entry.modified)[:3]:
        with suppress(OSError, pa.ArrowException, KeyError):
            plans.append(parquet_table(job.store.objects.get(entry.name)).select(["path", "shard"]))
    return plans
