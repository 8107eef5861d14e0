"""Index: keep the vector index in step with the segments.

The main tier is built rarely. Newer segments go into a small second tier with the same training, and rows that
have gone are masked, until the two together pass a share of the main tier.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard import neighbours
from imshard.execution.job import Draft, Job
from imshard.execution.samples import sample_rows
from imshard.neighbours.threads import one_thread
from imshard.stages.project import epoch_of
from imshard.store.files import Store
from imshard.store.large_arrays import open_large, write_large
from imshard.store.parts import DISTANCES, NEIGHBOURS, SKETCHES, VECTORS
from imshard.store.records import Array, Segment, Tier, fingerprint
from imshard.store.selection import Selection, blocks_of, live_places

REBUILD_SHARE = 0.1
_ROWS_A_TASK = 1 << 17


def index(job: Job, draft: Draft) -> Draft:
    before, draft = draft.manifest.tiers, _kept_up(job, draft)
    if job.store.remote and draft.manifest.tiers != before:  # Workers map their own copies, and keep only these.
        files = [file for tier in draft.manifest.tiers for file in tier.files()]
        job.workers.on_each_machine(job.store.trim_cache, files, "indexes")
    return draft


def _kept_up(job: Job, draft: Draft) -> Draft:
    manifest, config = draft.manifest, job.config
    segments = [segment for segment in manifest.segments if segment.indexed]
    if not segments:
        return draft.with_manifest(tiers=())
    key = fingerprint(epoch_of(manifest), config.index.model_dump())
    main = manifest.tiers[0] if manifest.tiers and manifest.tiers[0].key == key else None
    with job.progress("Indexing", None):
        if main is not None:
            covered = [segment for segment in segments if segment.number <= main.last_segment]
            recent = segments[len(covered) :]
            dead = main.places.shape[0] - sum(segment.indexed for segment in covered)
            if dead + sum(segment.indexed for segment in recent) <= REBUILD_SHARE * main.places.shape[0]:
                tiers = (_with_dead(job, main, covered, dead), *_second_tier(job, manifest.tiers, recent))
                return draft.with_manifest(tiers=tiers)
        # The neighbour graph has aged with the old tier, so it goes too.
        return draft.without_parts(NEIGHBOURS, DISTANCES).with_manifest(
            tiers=(_build(job, key, segments, _train(job, segments)),)
        )


def _with_dead(job: Job, tier: Tier, covered: Sequence[Segment], dead: int) -> Tier:
    if dead == (tier.dead.shape[0] if tier.dead else 0):  # A place never comes back to life, so the count decides.
        return tier
    return tier.replace(dead=job.workers.call(_find_dead, job.store, job.folder("indexes"), tier, covered))


def _find_dead(store: Store, folder: str, tier: Tier, covered: Sequence[Segment]) -> Array:
    alive = np.zeros(tier.places.shape[0], bool)
    alive[store.read_array(tier.places).searchsorted(live_places(store, covered))] = True
    return store.write_array(f"{folder}/dead", np.flatnonzero(~alive))


def _second_tier(job: Job, tiers: Sequence[Tier], recent: Sequence[Segment]) -> tuple[Tier, ...]:
    if not recent:
        return ()
    extent = (recent[-1].number, sum(segment.indexed for segment in recent))
    if len(tiers) > 1 and (tiers[1].last_segment, tiers[1].places.shape[0]) == extent:
        return (tiers[1],)
    return (_build(job, tiers[0].key, recent, tiers[0].codec),)


def _train(job: Job, segments: Sequence[Segment]) -> dict[str, Array]:
    total, seed = sum(segment.indexed for segment in segments), job.config.seed
    sample = sample_rows(job, segments, [VECTORS], neighbours.Codec.sample_size(total))
    return job.workers.call(_train_codec, job.store, job.folder("indexes"), sample, total, seed)


@one_thread()
def _train_codec(store: Store, folder: str, sample: Selection, total: int, seed: int) -> dict[str, Array]:
    return store.write_arrays(folder, neighbours.Codec.train(sample().astype(np.float32), total, seed=seed).arrays())


def _build(job: Job, key: str, segments: Sequence[Segment], codec: dict[str, Array]) -> Tier:
    """Workers encode blocks of vectors; one of them then merges the codes, which never pass through the driver."""
    store, folder = job.store, job.folder("indexes")
    places = live_places(store, segments)
    rows = min(_ROWS_A_TASK, max(4096, -(-len(places) // job.workers.threads)))
    blocks = blocks_of(store, segments, [VECTORS], places, rows)
    sketches = blocks_of(store, segments, [SKETCHES], places, rows) if segments[0].has(SKETCHES) else []
    draft: dict[str, Any] = {"key": key, "last_segment": segments[-1].number, "codec": codec}
    draft["places"] = _write_large(store, f"{folder}/places", places)
    options = {"recall": job.config.index.recall, "seed": job.config.seed}
    return job.workers.reduce(
        _encode, [(store, codec, block) for block in blocks], _merge, store, folder, blocks, sketches, draft, options
    )


def _write_large(store: Store, name: str, values: NDArray[Any]) -> Array:
    return write_large(store, name, [values], values.dtype.name, values.shape)


def _codec(store: Store, arrays: dict[str, Array]) -> "neighbours.Codec":
    return neighbours.Codec.from_arrays(store.read_arrays(arrays))


@one_thread()
def _encode(store: Store, codec: dict[str, Array], block: Selection) -> dict[str, NDArray[Any]]:
    return _codec(store, codec).encode(block())


@one_thread()
def _merge(
    encoded: Sequence[dict[str, NDArray[Any]]],
    store: Store,
    folder: str,
    blocks: Sequence[Selection],
    sketch_blocks: Sequence[Selection],
    draft: dict[str, Any],
    options: dict[str, Any],
) -> Tier:
    folder = store.new_try(folder)
    count = draft["places"].shape[0]
    vectors, sketches = (
        write_large(store, f"{folder}/{name}", (block() for block in parts), dtype, (count, parts[0].width))
        if parts
        else None
        for name, dtype, parts in ((VECTORS, "float16", blocks), (SKETCHES, "uint8", sketch_blocks))
    )
    assert vectors is not None
    codes = {name: np.concatenate([part[name] for part in encoded]) for name in encoded[0]}
    rows, places = open_large(store, vectors), store.read_array(draft["places"])
    built = neighbours.VectorIndex.assemble(_codec(store, draft["codec"]), codes, rows, places, **options)
    own = {name: each for name, each in built.arrays().items() if name not in draft["codec"]}
    arrays = {name: _write_large(store, f"{folder}/{name}", each) for name, each in own.items()}
    return Tier(kind=built.kind, recall=built.recall, arrays=arrays, vectors=vectors, sketches=sketches, **draft)
