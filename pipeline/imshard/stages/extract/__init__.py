"""Extract: describe the planned files, bring stored rows up to date, and fill in whatever a segment lacks."""

import logging
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.errors import RunError
from imshard.execution.job import Draft, Job, lacking
from imshard.extraction.recipes import DESCRIBING, Recipe
from imshard.extraction.shards import Shard, describe_shards, spans_of
from imshard.stages.compact import compact
from imshard.stages.extract.patching import apply_patch
from imshard.stages.extract.retiring import retire, succeed
from imshard.stages.scan import UNREAD
from imshard.store.parts import SKETCHES, THUMBNAILS
from imshard.store.records import Manifest, Segment
from imshard.store.retired import Past
from imshard.store.rows import (
    INDEXED,
    SKIPPED,
    TRANSIENT,
    WHEREABOUTS,
    gather_rows,
    has_status,
    numbered,
    place_of,
    read_rows,
    write_rows,
)

log = logging.getLogger(__name__)

IO_FAILURES = 100
"""A run is refused if at least this many files, and most of those tried, newly fail for reasons of I/O."""
_HOPELESS_SHARDS = 8
_UNREAD_A_SEGMENT = 1 << 16
_RESULTS = ("status", "reason")


class Added(NamedTuple):
    segments: list[Segment]
    """In the order of the plan, so that their rows are the plan's rows."""
    counts: Counter[str]
    """How many rows were `decoded` and `resumed`."""


def extract(job: Job, draft: Draft) -> Draft:
    pa.default_memory_pool().release_unused()
    patches = [job.store.read_table(draft.patch)] if draft.patch else []
    if draft.plan:
        draft, patches = _add(job, draft, job.store.read_table(draft.plan), patches)
    elif patches:
        draft = retire(job, draft, _dropped(patches))
    draft = apply_patch(job, draft, patches)
    draft = _complete(job, _without_stale_features(draft))
    if draft.plan or draft.patch or job.request.refit:
        draft = compact(job, draft)
    if not draft.manifest.kind.has_pictures:  # No later stage opens a file, and the index wants the memory.
        job.workers.release_sandboxes()
    pa.default_memory_pool().release_unused()
    return draft.replace(plan=None, patch=None)


def _add(job: Job, draft: Draft, plan: pa.Table, patches: list[pa.Table]) -> tuple[Draft, list[pa.Table]]:
    stored = draft.manifest
    added = _describe_plan(job, stored, plan)
    results = gather_rows(job.store, added.segments, _RESULTS, indexed=False)
    was_indexed, was_failing = (
        has_status(plan, INDEXED, column="previous"),
        has_status(plan, *TRANSIENT, column="previous"),
    )
    failing = has_status(results, *TRANSIENT)
    _refuse_outage(plan, results, failing & ~was_failing, tried=~has_status(plan, SKIPPED) & ~(failing & was_failing))

    # A failure of I/O says nothing new about a file: its stored row stands, and the next run tries it again.
    unreadable = has_status(results, "unreadable") & was_indexed
    futile = unreadable | (failing & np.asarray(pc.equal(results["status"], plan["previous"]).fill_null(False)))
    if unreadable.any():
        log.warning(
            "%d changed files cannot be read and keep their old features, such as %s.",
            unreadable.sum(),
            plan["path"][int(unreadable.argmax())],
        )
    spared = plan["replaces"].filter(futile).combine_chunks()
    patches = [patch.filter(pc.invert(pc.is_in(patch["place"], spared))) for patch in patches]
    dropped = _dropped(patches)
    patches.append(
        results.select(["place"]).filter(futile).append_column("path", pa.nulls(int(futile.sum()), pa.large_string()))
    )

    read = pc.is_null(plan["status"]).to_numpy() & ~futile
    edited = read & pc.is_valid(plan["previous"]).to_numpy() & ~was_failing
    counts = {"added": int((has_status(results, INDEXED) & ~edited).sum()), "changed": int(edited.sum())}
    described = plan.select(["id", "replaces"]).append_column("edited", pa.array(edited))
    draft, ids = succeed(job, draft, dropped, added.segments, described.filter(has_status(results, INDEXED)))
    draft = draft.with_segments(added.segments).counting(**added.counts, **counts)
    draft = draft.with_manifest(next_segment=stored.next_segment + (0 if futile.all() else len(added.segments)))
    return draft.replace(fresh=tuple(segment.number for segment in added.segments)), [*patches, ids]


def _dropped(patches: list[pa.Table]) -> NDArray[np.int64]:
    places = (patch["place"].filter(pc.is_null(patch["path"])).to_numpy() for patch in patches)
    return np.concatenate([np.empty(0, np.int64), *places])


def _describe_plan(job: Job, manifest: Manifest, plan: pa.Table) -> Added:
    shards = plan["shard"].to_numpy()
    unread = int(np.searchsorted(shards, UNREAD, side="right"))
    spans = [(start + unread, length) for start, length in spans_of(shards[unread:])]
    recipe = Recipe.whole(manifest, job.config.limits)
    firsts = plan.select(["snapshot", "place"]).take(pa.array([start for start, _ in spans], pa.int64()))
    earlier = {at: segment for segment, positions, _ in Past(job.store).holding(firsts) for at in positions.tolist()}
    job.workers.warm(f"{DESCRIBING}:load_descriptors", recipe, count=len(spans) - len(earlier))
    segments = [
        write_rows(job.store, job.folder("segments"), numbered(plan[:unread].slice(start, _UNREAD_A_SEGMENT)))
        for start in range(0, unread, _UNREAD_A_SEGMENT)
    ]
    members = plan.select([*WHEREABOUTS, "id", "format", "place"])
    work = (
        Shard(numbered(members.slice(start, length)), recipe, length, earlier.get(at))
        for at, (start, length) in enumerate(spans)
    )
    outcomes = {}
    hopeless: list[int] = []
    for position, outcome in describe_shards(job, "Extracting", work, len(plan) - unread):
        outcomes[position] = outcome
        hopeless = [] if outcome.segment.indexed else [*hopeless, position]
        if len(hopeless) == _HOPELESS_SHARDS and 2 * len(hopeless) > len(outcomes):  # An outage need not be sat out.
            results = gather_rows(job.store, [outcomes[each].segment for each in hopeless], _RESULTS, indexed=False)
            rows = pa.concat_tables([plan.slice(*spans[each]) for each in hopeless])
            new = pc.is_null(rows["previous"]).to_numpy()
            if (failing := has_status(results, "unreadable") & new).all():
                _refuse_outage(rows, results, failing, tried=new)
    segments += [outcomes[position].segment for position in range(len(spans))]
    counts = Counter({"decoded": 0, "resumed": 0})
    for segment, how in outcomes.values():
        if how == "resumed" or (how == "decoded" and recipe.kind.has_pictures):
            counts[how] += segment.listed
    segments = [segment.replace(number=manifest.next_segment + offset) for offset, segment in enumerate(segments)]
    return Added(segments, counts)


def _refuse_outage(rows: pa.Table, results: pa.Table, failing: NDArray[np.bool_], tried: NDArray[np.bool_]) -> None:
    if failing.sum() >= IO_FAILURES and 2 * failing.sum() > tried.sum():
        first = int(failing.argmax())
        raise RunError(
            f"Refused: {failing.sum():,} of the {tried.sum():,} files tried could not be read, such as "
            f"{rows['path'][first]} ({results['reason'][first]}). Nothing was published; run again when they can be."
        )


def _without_stale_features(draft: Draft) -> Draft:
    current = {each.key for each in draft.manifest.descriptors}
    stale = {name for segment in draft.manifest.segments for name in segment.arrays if "-" in name} - current
    return draft.without_parts(*stale) if stale else draft


def _complete(job: Job, draft: Draft) -> Draft:
    """Open stored images again for only the parts that their segment lacks: a new descriptor, or a damaged file."""
    manifest = draft.manifest
    whole = Recipe.whole(manifest, job.config.limits)
    segments = lacking(manifest, *whole.parts)
    if not segments:
        return draft

    def shard_of(segment: Segment) -> Shard:
        missing = tuple(each for each in manifest.descriptors if each.key not in segment.arrays)
        survey = whole.survey and not segment.has(SKETCHES, THUMBNAILS)
        rows = read_rows(job.store, segment, [*WHEREABOUTS, "id", "digest", "slot"]).drop_columns("place")
        return Shard(rows, Recipe(missing, job.config.limits, survey), segment.slots)

    completed, failures, total = [], [], sum(segment.indexed for segment in segments)
    for position, (made, how) in describe_shards(job, "Extracting", map(shard_of, segments), total):
        segment = segments[position]
        completed.append(segment.replace(arrays=segment.arrays | made.arrays, tables=segment.tables | made.tables))
        draft = draft.counting(**{how: made.listed})
        if made.failed:
            rows = job.store.read_table(made.rows, ["path", "slot", "status", "reason"])
            rows = rows.append_column("place", pa.array(place_of(segment.number, rows["slot"].to_numpy())))
            failures.append(rows.filter(~has_status(rows, INDEXED)))
    draft = draft.with_segments(completed)
    if not failures:
        return draft
    failed = pa.concat_tables(failures)
    if len(away := failed.filter(has_status(failed, *TRANSIENT))) and not job.request.allow_deletions:
        raise RunError(
            f"Refused: the store's images must be opened again, for new settings or after a repair, and {len(away):,} "
            f"cannot be read, such as {away['path'][0]} ({away['reason'][0]}). Nothing was published. Run again when "
            "they can be, or pass --allow-deletions to go on without them until then."
        )
    draft = retire(job, draft, failed["place"].to_numpy())
    return apply_patch(job, draft, [failed.select(["place", "status", "reason"])])
