"""What a scan refuses, because going on would lose or mix up a collection."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from imshard.errors import RunError, SourceError, UsageError
from imshard.execution.job import Job
from imshard.execution.scratch import Scratch
from imshard.stages.scan.departures import PATCH
from imshard.stages.scan.inventory import Inventory
from imshard.stages.scan.pieces import Facts, within
from imshard.stages.scan.stored import Moves, moves_of, stored_rows
from imshard.store.pages import read_page, segments_at
from imshard.store.records import Manifest, Page, Source
from imshard.store.rows import INDEXED, SKIPPED, has_status, places_within
from imshard.store.sorted_tables import Keys, Sorted, keys_of, narrowed, read_between

log = logging.getLogger(__name__)

_FEW_DELETIONS = 5


class Losses(NamedTuple):
    counts: Counter[str]
    """Of the rows that a patch drops: those `indexed`, `skipped` and `failed`, and the images `removed`."""
    lost: Keys
    """For each source, the images removed."""
    had: Keys
    """For each source, at least how many it had."""


def refuse_nothing(job: Job, stored: Manifest, sources: Sequence[Source], inventory: Inventory) -> None:
    for source in inventory.absent:
        if source.location not in [known.location for known in stored.sources]:
            raise SourceError(f"There is nothing at {source.location}. Check the path.")
        log.warning(
            "There is nothing at the source %s. If it has gone for good, pass --remove-source.", source.location
        )
    if job.base is None and (files := inventory.facts.files) == inventory.facts.skipped:
        others = f", only {files:,} other files" if files else ""
        raise RunError(f"No images were found in {', '.join(source.location for source in sources)}{others}.")


def count_losses(job: Job, manifest: Manifest, patch: Sequence[Sorted]) -> Losses:
    total = Losses(Counter(), *np.zeros((2, len(manifest.sources)), np.int64))
    pages, rows = job.pages_for(manifest.pages, patch)
    calls = (
        (page, narrowed(patch, *places_within(page.first, page.last)), manifest.sources, moves_of(job))
        for page in pages
    )
    for counts, lost, had in job.step(_losses, calls, rows):
        total = Losses(total.counts + counts, total.lost + lost, total.had + had)
    return total


def _losses(scratch: Scratch, page: Page, patch: Sequence[Sorted], sources: Sequence[Source], moves: Moves) -> Losses:
    dropped = read_between(scratch.store, patch, PATCH, *places_within(page.first, page.last))
    dropped = dropped.filter(pc.is_null(dropped["path"]))
    rows = stored_rows(scratch.store, segments_at(scratch.store, [page], keys_of(dropped)), ["source", "status"], moves)
    gone, indexed = np.isin(rows["place"], dropped["key"]), has_status(rows, INDEXED)
    removed = np.isin(rows["place"], dropped["key"].filter(dropped["removed"]))
    counts = Counter(indexed=int((gone & indexed).sum()), skipped=int((gone & has_status(rows, SKIPPED)).sum()))
    counts.update(failed=len(dropped) - counts.total(), removed=int(removed.sum()))
    inside = np.array([within(rows, source) & indexed for source in sources], bool).reshape(len(sources), len(rows))
    return Losses(counts, (inside & removed).sum(axis=1), inside.sum(axis=1))


def refuse_mass_deletion(job: Job, manifest: Manifest, losses: Losses, facts: Facts) -> None:
    """An offline mount looks like a deletion, so the loss of most of a source needs confirming."""
    for source, lost, seen in zip(manifest.sources, losses.lost.tolist(), losses.had.tolist(), strict=True):
        if 2 * lost <= seen or (lost < _FEW_DELETIONS and source.number in facts.present):
            continue
        had, calls = 0, ((page, source, moves_of(job)) for page in reversed(manifest.pages) if page.indexed)
        for count in job.step(_images_within, calls, manifest.indexed):
            if (had := had + count) >= 2 * lost:
                break
        else:
            raise RunError(
                f"Refused: {lost:,} of the {had:,} images of {source.location} are gone. Is a mount offline? "
                "If they should go, pass --allow-deletions; if the source has a new root, --move-source OLD NEW."
            )


def _images_within(scratch: Scratch, page: Page, source: Source, moves: Moves) -> int:
    rows = stored_rows(scratch.store, read_page(scratch.store, page), ["source", "status"], moves)
    return int((within(rows, source) & has_status(rows, INDEXED)).sum())


def given_width(facts: Facts, manifest: Manifest, *, any_standing: bool) -> int | None:
    """The width of the sources' vectors, or None for a store of images. `any_standing` is of containers left shut."""
    was_given = not manifest.kind.has_pictures
    if not facts.widths and not (was_given and manifest.indexed):
        return None
    if facts.image or (manifest.indexed and not was_given):
        example = f" such as {facts.image}" if facts.image else ""
        raise UsageError(f"One store cannot hold both given vectors and images{example}. Use two stores.")
    stored = (
        {int(manifest.descriptors[0].options["width"])} if was_given and (any_standing or not facts.widths) else set()
    )
    if len(widths := sorted(facts.widths | stored)) > 1:
        raise UsageError(f"The sources hold vectors of {widths[0]} and of {widths[1]} values. A store takes one width.")
    return widths[0]
