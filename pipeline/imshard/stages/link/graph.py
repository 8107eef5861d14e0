"""Store the neighbours of each image that lacks them, from the index's answers, and choose suspects among those."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard import duplicates
from imshard.execution.job import Draft, Job, joined, lacking
from imshard.execution.scratch import Scratch
from imshard.stages.link.asking import ANSWERS, COUNT, ask_index
from imshard.stages.link.unsettled import as_suspects
from imshard.store.pages import read_page
from imshard.store.parts import DISTANCES, NEIGHBOURS
from imshard.store.records import Page, Segment
from imshard.store.rows import by_segment, content_keys, gather_rows, places_within
from imshard.store.sorted_tables import Keys, Sorted, as_column, as_rows, keys_of, narrowed, read_between

_ROW_BYTES = 512


def link_images(job: Job, draft: Draft, *, with_suspects: bool) -> tuple[Draft, list[Sorted], list[Sorted]]:
    """Also gives the suspects, and by place each linked image's `content` and those of its `neighbours`."""
    pages = lacking(draft.manifest, NEIGHBOURS, DISTANCES)
    first = read_page(job.store, pages[0])
    since = next(each.number for each in first if _is_wanting(each))
    rows = sum(page.indexed for page in pages) - sum(each.indexed for each in first if each.number < since)
    answers = job.merged(ask_index(job, draft.manifest.tiers, since, rows, with_suspects=with_suspects))

    def arguments(page: Page) -> tuple[Any, ...]:
        return narrowed(answers, *places_within(page.first, page.last)), with_suspects

    draft, results = job.revise(draft, pages, _link_page, arguments, rows * _ROW_BYTES // 128)
    return draft, joined(each[0] for each in results), joined(each[1] for each in results)


def _is_wanting(segment: Segment) -> bool:
    return bool(segment.indexed) and not segment.has(NEIGHBOURS, DISTANCES)


def _link_page(
    scratch: Scratch, segments: Sequence[Segment], answers: Sequence[Sorted], with_suspects: bool
) -> tuple[list[Segment], tuple[list[Sorted], list[Sorted]]]:
    store, wanting = scratch.store, {each.number: each for each in segments if _is_wanting(each)}
    rows = gather_rows(store, wanting.values(), ["width", "height", "digest"] if with_suspects else [])
    places = keys_of(rows, "place")
    best = _best(read_between(store, answers, None, places[0], places[-1]), places)
    linked = []
    for number, positions, slots in by_segment(places):
        segment = wanting[number]
        others = np.full((segment.slots, COUNT), -1, np.int64)
        distances = np.full((segment.slots, COUNT), np.inf, np.float16)
        others[slots], distances[slots] = (
            best["neighbours"][positions],
            np.maximum(1 - best["similarity"][positions], 0),
        )
        arrays = store.write_arrays(scratch.new_folder("segments"), {NEIGHBOURS: others, DISTANCES: distances})
        linked.append(segment.replace(arrays=segment.arrays | arrays))
    if not with_suspects:
        return linked, ([], [])
    contents, theirs = content_keys(rows), np.where(best["neighbours"] < 0, 0, best["contents"])
    sides = np.minimum(keys_of(rows, "width"), keys_of(rows, "height"))
    is_twin = ((theirs == contents[:, None]) & (best["neighbours"] < places[:, None])).any(axis=1, keepdims=True)
    at, columns = np.nonzero(duplicates.suspects.choose_pairs(best["similarity"], best["misfits"], sides) & ~is_twin)
    nearest = pa.table({"key": places, "content": contents, "neighbours": as_column(theirs)})
    return linked, (
        scratch.keep(as_suspects(np.column_stack([contents[at], theirs[at, columns]]))),
        scratch.keep(nearest),
    )


def _best(answers: pa.Table, places: Keys) -> dict[str, NDArray[Any]]:
    """For each of these ascending places, the COUNT nearest in all of its answers."""
    shapes = {name: (COUNT, 3) if name == "misfits" else (COUNT,) for name in ANSWERS}
    best = {name: np.full((len(places), *shapes[name]), -1, dtype) for name, dtype in ANSWERS.items()}
    best["similarity"][:] = -np.inf
    names = [name for name in ANSWERS if name in answers.column_names]
    given = {name: as_rows(answers[name], ANSWERS[name]).reshape(len(answers), *shapes[name]) for name in names}
    owners = places.searchsorted(keys_of(answers)).clip(max=len(places) - 1)
    waiting = np.flatnonzero(places[owners] == keys_of(answers))
    while len(waiting):  # Each turn takes one answer of every image that has one left.
        first = np.unique(owners[waiting], return_index=True)[1]
        taken, waiting = waiting[first], np.delete(waiting, first)
        rows = owners[taken]
        both = {name: np.concatenate([best[name][rows], given[name][taken]], axis=1) for name in names}
        order = np.arange(len(rows))[:, None], np.argsort(-both["similarity"], axis=1, kind="stable")[:, :COUNT]
        for name in names:
            best[name][rows] = both[name][order]
    return best
