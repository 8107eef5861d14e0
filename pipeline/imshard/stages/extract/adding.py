"""Describe the planned files, and weigh what came of them."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import RunError
from imshard.execution.job import Draft, Job, fields
from imshard.execution.scratch import Scratch
from imshard.extraction.recipes import DESCRIBING, Recipe
from imshard.extraction.shards import Shard, describe_shards
from imshard.stages.scan.plan import Batch, were_edited
from imshard.store.files import Store
from imshard.store.pages import pages_between, segments_of
from imshard.store.records import Page, Segment, paged
from imshard.store.retired import Past
from imshard.store.rows import INDEXED, SKIPPED, TRANSIENT, WHEREABOUTS, gather_rows, has_status, numbered
from imshard.store.sorted_tables import Sorted, read_between, row_count

log = logging.getLogger(__name__)

IO_FAILURES = 100
"""A run is refused if at least this many files, and most of those tried, newly fail for reasons of I/O."""
_HOPELESS_SHARDS = 8
_RESULTS = ("path", "status", "reason")


class Described(NamedTuple):
    """A batch of the plan, and the segments whose rows are its rows."""

    plan: list[Sorted]
    pages: list[Page]
    numbers: range

    def read(self, store: Store) -> tuple[pa.Table, list[Segment]]:
        segments = [each for each in segments_of(store, self.pages) if each.number in self.numbers]
        return read_between(store, self.plan, None), segments


class Added(NamedTuple):
    pages: list[Page]
    numbers: range
    batches: list[Described]

    @property
    def rows(self) -> int:
        return sum(page.listed for page in self.pages)


class Weighed(NamedTuple):
    """All are by place."""

    spared: list[Sorted]
    """Stored rows that stand after all."""
    futile: list[Sorted]
    """A patch that drops the new rows that would have replaced those."""
    replaced: list[Sorted]
    """Stored rows with a new image at their path."""
    counts: Counter[str]
    examples: dict[str, str]


def describe_plan(job: Job, draft: Draft) -> tuple[Draft, Added]:
    plan: Sequence[Batch] = draft.plan
    recipe, counts = Recipe.whole(draft.manifest, job.config.limits), Counter(decoded=0, resumed=0)
    job.workers.warm(
        f"{DESCRIBING}:load_descriptors", recipe, count=sum(len(each.lengths) - each.returning for each in plan)
    )
    total, starts = sum(each.counts["to_read"] for each in plan), draft.manifest.next_segment
    firsts = list(accumulate((batch.segments for batch in plan), initial=starts))

    def described() -> Iterator[Segment]:
        hopeless = deque[tuple[Segment, Batch, int]](maxlen=_HOPELESS_SHARDS)
        outcomes, done = describe_shards(job, "Extracting", _shards(job.store, plan, recipe), total), 0
        for batch in plan:
            yield from batch.unread
            for (start, _), (segment, how) in zip(_spans(batch), outcomes, strict=False):
                if how == "resumed" or (how == "decoded" and recipe.kind.has_pictures):
                    counts[how] += segment.listed
                hopeless.clear() if segment.indexed else hopeless.append((segment, batch, start))
                if len(hopeless) == _HOPELESS_SHARDS and 2 * len(hopeless) > done + 1:
                    _refuse_hopeless(job.store, hopeless)
                done += 1
                yield segment
        deque(outcomes, maxlen=0)

    pages = job.saved(paged(each.replace(number=number) for number, each in enumerate(described(), starts)))
    batches = [
        Described(batch.rows, pages_between(pages, first, stop - 1), range(first, stop))
        for batch, first, stop in zip(plan, firsts, firsts[1:], strict=False)
    ]
    return draft.counting(**counts), Added(pages, range(starts, firsts[-1]), batches)


def _spans(batch: Batch) -> Iterator[tuple[int, int]]:
    """The first and last key of each shard."""
    stops = row_count(batch.rows) - batch.counts["to_read"] + batch.lengths.cumsum()
    return zip((stops - batch.lengths).tolist(), (stops - 1).tolist(), strict=True)


def _shards(store: Store, plan: Sequence[Batch], recipe: Recipe) -> Iterator[Shard]:
    past = Past(store)
    for batch in plan:
        for at, span in enumerate(_spans(batch)):
            rows = read_between(store, batch.rows, None, *span)
            earlier = next((each[0] for each in past.holding(rows[:1])), None) if at < batch.returning else None
            yield Shard(numbered(rows.select([*WHEREABOUTS, "id", "format", "place"])), recipe, len(rows), earlier)


def _refuse_hopeless(store: Store, shards: Sequence[tuple[Segment, Batch, int]]) -> None:
    """An outage need not be sat out."""
    results = gather_rows(store, [segment for segment, _, _ in shards], _RESULTS, indexed=False)
    planned = (read_between(store, batch.rows, None, start, start + each.listed - 1) for each, batch, start in shards)
    new = pc.is_null(pa.concat_tables(planned)["previous"]).to_numpy()
    if (has_status(results, "unreadable") & new).all():
        _refuse_outage(len(results), len(results), _example(results))


def _example(results: pa.Table) -> str:
    return f"{results['path'][0]} ({results['reason'][0]})"


def _refuse_outage(failing: int, tried: int, example: str) -> None:
    if failing >= IO_FAILURES and 2 * failing > tried:
        raise RunError(
            f"Refused: {failing:,} of the {tried:,} files tried could not be read, such as {example}. "
            "Nothing was published; run again when they can be."
        )


def weigh_results(job: Job, draft: Draft, added: Added) -> tuple[Draft, Weighed]:
    results = list(job.step(_weigh, zip(added.batches), added.rows))
    counts = sum((each.counts for each in results), Counter[str]())
    examples = {name: text for each in reversed(results) for name, text in each.examples.items()}
    _refuse_outage(counts["failing"], counts["tried"], examples.get("failing", ""))
    if counts["unreadable"]:
        log.warning(
            "%d changed files cannot be read and keep their old features, such as %s.",
            counts["unreadable"],
            examples["unreadable"],
        )
    spared, futile, replaced = fields(results, "spared", "futile", "replaced")
    return draft.counting(added=counts["added"], changed=counts["changed"]), Weighed(
        spared, futile, replaced, counts, examples
    )


def _weigh(scratch: Scratch, batch: Described) -> Weighed:
    plan, segments = batch.read(scratch.store)
    results = gather_rows(scratch.store, segments, _RESULTS[1:], indexed=False).append_column("path", plan["path"])
    indexed, failing = has_status(results, INDEXED), has_status(results, *TRANSIENT)
    was_failing = has_status(plan, *TRANSIENT, column="previous")
    # A failure of I/O says nothing new about a file: its stored row stands, and the next run tries it again.
    unreadable = has_status(results, "unreadable") & has_status(plan, INDEXED, column="previous")
    futile = unreadable | (failing & np.asarray(pc.equal(results["status"], plan["previous"]).fill_null(False)))
    edited = pc.is_null(plan["status"]).to_numpy() & ~futile & were_edited(plan)
    masks = {
        "failing": failing & ~was_failing,
        "tried": ~has_status(plan, SKIPPED) & ~(failing & was_failing),
        "unreadable": unreadable,
        "added": indexed & ~edited,
        "changed": edited,
    }
    examples = {"failing": _example(results.filter(masks["failing"]))} if masks["failing"].any() else {}
    examples |= {"unreadable": plan["path"][int(unreadable.argmax())].as_py()} if unreadable.any() else {}
    return Weighed(
        scratch.keep(pa.table({"key": plan["replaces"].filter(futile)})),
        scratch.keep(
            pa.table({"key": results["place"], "path": pa.nulls(len(results), pa.large_string())}).filter(futile)
        ),
        scratch.keep(pa.table({"key": plan["replaces"].filter(indexed).drop_null()})),
        Counter({name: int(mask.sum()) for name, mask in masks.items()}),
        examples,
    )
