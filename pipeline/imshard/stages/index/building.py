"""Build a tier. Tasks deal each page's vectors out to cells, and one task then indexes each cell by itself."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard import neighbours
from imshard.execution.dealing import dealt_keys, shares
from imshard.execution.job import Job
from imshard.execution.samples import lots_of, sample_rows
from imshard.execution.scratch import Scratch
from imshard.neighbours.rows import widen
from imshard.neighbours.threads import one_thread
from imshard.snapshot.index import Router
from imshard.store.files import Store
from imshard.store.large_arrays import write_large
from imshard.store.pages import first_segment, segments_of
from imshard.store.parts import SKETCHES, VECTORS
from imshard.store.records import Array, Page, Partition, Tier
from imshard.store.rows import content_keys, gather_rows
from imshard.store.selection import Selection
from imshard.store.sorted_tables import Sorted, as_column, as_rows, keys_of, narrowed, read_between

CELL_ROWS, _CELL_BYTES = 1 << 18, 1 << 27
"""A cell is meant to have the lesser of these. One that has more than twice as much makes several partitions."""
_SAMPLE_A_CELL, _LARGEST_SAMPLE = 256, 1 << 18
_QUERIES, _ASKED = 500, 11
_CELLS_SHARE_OF_LOSS = 0.5

Probed = NDArray[np.float32]
"""(2, queries, _ASKED) cosines: by a partition's index, and by exact search."""


def build_tier(job: Job, key: str, pages: Sequence[Page]) -> Tier:
    pages = [page for page in pages if page.indexed]
    like, count = first_segment(job.store, pages), sum(page.indexed for page in pages)
    names = [name for name in (VECTORS, SKETCHES) if like.has(name)]
    row_bytes = sum(like.arrays[name].chunk.size for name in names) // like.slots
    size, recall, seed = min(CELL_ROWS, _CELL_BYTES // row_bytes), job.config.index.recall, job.config.seed
    facts: dict[str, Any] = {"key": key, "last_segment": pages[-1].last}
    if count <= size:
        load = partial(_images, job.store, pages, names)
        partition, measured, _ = job.workers.call(_build, job.scratch(0), 0, load, recall, seed, None)
        return Tier(partitions=(partition,), recall=measured, **facts)

    cells = -(-count // size)
    sample = sample_rows(job, pages, [VECTORS], min(_LARGEST_SAMPLE, max(_QUERIES, _SAMPLE_A_CELL * cells)))
    centres, queries = job.workers.call(_train, job.store, job.folder("indexes"), sample, cells, seed)
    scratch, dealt, counts = job.scratch(), list[Sorted](), np.zeros(cells, np.int64)
    for tables, own in job.map(
        "Dealing out vectors",
        [page.indexed for page in pages],
        _deal,
        ((scratch, page, names, centres) for page in pages),
    ):
        dealt, counts = dealt + tables, counts + own
    tables, parts, strict = job.merged(dealt), list(shares(counts, 2 * size)), 1 - _CELLS_SHARE_OF_LOSS * (1 - recall)
    calls = (
        (
            scratch,
            cell,
            partial(read_between, job.store, narrowed(tables, low, high), None, low, high),
            strict,
            seed,
            queries,
        )
        for cell, _, low, high in parts
    )
    built = list(job.map("Building partitions", [rows for _, rows, _, _ in parts], _build, calls))
    tier = Tier(partitions=tuple(each for each, _, _ in built), centres=centres, recall=0, **facts)
    found, true = np.stack([probed for _, _, probed in built if probed is not None], axis=2)
    router = Router.of(job.store, tier)
    reach, measured = job.workers.call(_tune, router, queries, found, true, recall)
    return tier.replace(reach=reach, recall=measured)


@one_thread()
def _train(store: Store, folder: str, sample: Selection, cells: int, seed: int) -> tuple[Array, NDArray[np.float16]]:
    """The centres, and some stored vectors to measure recall with."""
    rows = sample()
    queries = rows[np.random.default_rng(seed).permutation(len(rows))[:_QUERIES]]
    return store.write_array(f"{folder}/centres", neighbours.cells.train_centres(widen(rows), cells, seed)), queries


def _tune(router: Router, queries: NDArray[np.float16], found: Probed, true: Probed, recall: float) -> Any:
    return neighbours.cells.tune_reach(router.walls(widen(queries)), found, true, recall)


def _images(store: Store, pages: Sequence[Page], names: Sequence[str]) -> pa.Table:
    segments = list(segments_of(store, pages))
    rows = gather_rows(store, segments, ["digest"])
    arrays = {name: as_column(Selection.of(store, segments, [name], keys_of(rows, "place"))()) for name in names}
    return pa.table({"place": rows["place"], "content": content_keys(rows), **arrays})


@one_thread()
def _deal(scratch: Scratch, page: Page, names: Sequence[str], centres: Array) -> tuple[Any, NDArray[np.int64]]:
    images = _images(scratch.store, [page], names)
    cells = neighbours.codec.nearest_centres(
        widen(as_rows(images[VECTORS], np.float16)), scratch.store.read_array(centres)
    )
    keys = dealt_keys(cells, keys_of(images, "place"))
    return scratch.keep(images.add_column(0, "key", pa.array(keys))), np.bincount(cells, minlength=centres.shape[0])


@one_thread()
def _build(
    scratch: Scratch,
    cell: int,
    load: Callable[[], pa.Table],
    recall: float,
    seed: int,
    queries: NDArray[np.float16] | None,
) -> tuple[Partition, float, Probed | None]:
    store, folder, images = scratch.store, scratch.new_folder("indexes"), load()
    order = np.argsort(keys_of(images, "place"))
    places, contents = keys_of(images, "place")[order], keys_of(images, "content")[order]

    def write(name: str, values: NDArray[Any]) -> Array:
        return write_large(store, f"{folder}/{name}", [values], values.dtype.name, values.shape)

    sketches = write(SKETCHES, as_rows(images[SKETCHES], np.uint8)[order]) if SKETCHES in images.column_names else None
    images = images.select([VECTORS])
    vectors = as_rows(images[VECTORS], np.float16)[order]
    del images
    sample = np.sort(np.argsort(lots_of(contents, seed), kind="stable")[: neighbours.Codec.sample_size(len(places))])
    codec = neighbours.Codec.train(widen(vectors[sample]), len(places), seed=seed)
    built = neighbours.VectorIndex.assemble(codec, codec.encode(vectors), vectors, places, recall=recall, seed=seed)
    partition = Partition(
        cell=cell,
        kind=built.kind,
        arrays={name: write(name, each) for name, each in built.arrays().items()},
        vectors=write(VECTORS, vectors),
        places=write("places", places),
        sketches=sketches,
        contents=write("contents", contents),
        repeats=repeats_among(store, folder, contents, np.empty(0, np.int64)),
    )
    return partition, built.recall, None if queries is None else _probed(built, widen(queries))


def _probed(index: "neighbours.VectorIndex", queries: NDArray[np.float32]) -> Probed:
    probed = np.full((2, len(queries), _ASKED), -np.inf, np.float32)
    probed[0, :, : len(index)] = index.search_rows(queries, _ASKED)[1]
    # Scored again as the index scores its own, so that the two round alike.
    rows = index.search_rows(queries, _ASKED, exact=True)[0]
    probed[1, :, : len(index)] = 1 - neighbours.exact.rescore(queries, index.vectors, rows.shape[1], rows)[1] / 2
    return probed


def repeats_among(store: Store, folder: str, contents: NDArray[np.int64], dead: NDArray[np.int64]) -> Array | None:
    live = np.delete(np.arange(len(contents)), dead)
    repeats = np.delete(live, np.unique(contents[live], return_index=True)[1])
    return store.write_array(f"{folder}/repeats", repeats) if len(repeats) else None
