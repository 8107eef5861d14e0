"""Scan: find what changed in the sources, and make a plan of shards.

Listing comes in pieces. Their paths are compared with the stored ones by ranges of keys, and only the rows that differ
are then read: the stored ones by page, and the listed ones in order. Those are joined by digest, to find moves.
"""

import logging

from imshard.execution.growing_lookups import retirees
from imshard.execution.job import Draft, Job
from imshard.extraction.preflight import check_workers
from imshard.extraction.recipes import DESCRIBING, Recipe, given_vectors, pin_descriptors
from imshard.stages.scan.departures import look_at_departures
from imshard.stages.scan.differences import find_differences
from imshard.stages.scan.inventory import choose_sources, take_inventory
from imshard.stages.scan.moves import match
from imshard.stages.scan.plan import make_plan
from imshard.stages.scan.refusals import Losses, count_losses, given_width, refuse_mass_deletion, refuse_nothing
from imshard.stages.scan.returns import Returns
from imshard.stages.scan.stored import stored_entries
from imshard.store.retired import Retirees

log = logging.getLogger(__name__)

_EARLY_SANDBOXES = 4


def scan(job: Job, draft: Draft) -> Draft:
    if job.base is None:  # A first run is sure to have work, so sandboxes can start during the listing.
        job.workers.warm(f"{DESCRIBING}:wake", count=_EARLY_SANDBOXES)
    draft, _ = survey(job, draft)
    if draft.plan or draft.patch or job.request.refit:
        check_workers(job, {source: files for batch in draft.plan for source, files in batch.examples.items()})
    return draft


def survey(job: Job, draft: Draft) -> tuple[Draft, Losses]:
    stored = draft.manifest
    manifest = stored.replace(sources=choose_sources(job, stored.sources))
    limits_changed = job.base is not None and job.base.config.get("limits") != job.config.limits.model_dump()
    retry_failed, entries = job.request.retry_failed or limits_changed, stored_entries(job, manifest)
    # Which of two rows with one path comes first is known only if every container is opened.
    for reopen in (retry_failed or stored.reopen or bool(job.request.remove_sources or job.request.move_sources), True):
        inventory = take_inventory(job, manifest, entries, reopen=reopen)
        refuse_nothing(job, stored, manifest.sources, inventory)
        differences = find_differences(job, manifest, inventory, entries, retry_failed=retry_failed)
        if not differences.clashes:
            break
    if differences.shadowed:
        log.warning("%d rows repeat the path of an earlier row, and are left out.", differences.shadowed)
    facts, listing, arrivals = inventory.facts, inventory.listing, differences.arrivals
    width = given_width(facts, stored, any_standing=inventory.any_standing)
    descriptors = given_vectors(width) if width else pin_descriptors(job.config.descriptors)
    manifest = manifest.replace(columns=inventory.columns, descriptors=descriptors, reopen=differences.shadowed > 0)

    departed = look_at_departures(job, manifest, differences.departures, facts.closed, retry_failed=retry_failed)
    retired = retirees(job, manifest) if arrivals else Retirees(job.store, (), ())
    returns = Returns.of(retired, Recipe.whole(manifest, job.config.limits))
    matched = match(job, listing, arrivals, departed, returns)
    plan, patch = make_plan(job, listing, arrivals, matched, returns)
    patch = list(job.merged(patch))
    losses = count_losses(job, manifest, patch)
    if not job.request.allow_deletions:
        refuse_mass_deletion(job, manifest, losses, facts)
    draft = draft.replace(manifest=manifest, plan=plan, patch=patch)
    return draft.counting(moved=matched.moved, removed=losses.counts["removed"]), losses
