"""Cluster: fit centres on a sample of the vectors, and give every image its cluster."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from imshard.stages.job import Draft, Job, lacking
from imshard.stages.project import epoch_of
from imshard.store.files import Store
from imshard.store.records import Model, Segment, fingerprint
from imshard.store.rows import CLUSTERS, VECTORS
from imshard.store.selection import blocks_of, sample_places


def cluster(job: Job, draft: Draft) -> Draft:
    manifest = draft.manifest
    if not manifest.indexed:
        return draft
    key = fingerprint(epoch_of(manifest), job.config.clusters.model_dump())
    model = manifest.models.get(CLUSTERS)
    if model is None or model.key != key:
        from imshard.learn.blocks import RowBlocks
        from imshard.learn.lloyd import fit_centres

        places = sample_places(job.store, manifest.segments, job.config.clusters.sample, job.config.seed)
        loaders = blocks_of(job.store, manifest.segments, [VECTORS], places, 8192)
        rows = RowBlocks(loaders, [len(each) for each in loaders], loaders[0].width, client=job.workers.client)
        centres = fit_centres(rows, max(1, int((len(places) / 2) ** 0.5)), seed=job.config.seed, max_iter=20).centres
        model = Model(key=key, arrays=job.store.write_arrays(job.folder("models"), {"centres": centres}))
        draft = draft.without_parts(CLUSTERS).with_manifest(models=manifest.models | {CLUSTERS: model})
    return draft.with_segments(job.update("Clustering", lacking(draft.manifest, CLUSTERS), _assign, model))


def _assign(store: Store, generation: int, segments: Sequence[Segment], model: Model) -> list[Segment]:
    from imshard.learn.assign import nearest_centre

    centres, assigned = store.read_array(model.arrays["centres"]), []
    for segment in segments:
        labels, distances = nearest_centre(store.read_array(segment.arrays[VECTORS]), centres)
        table = pa.table({"cluster": labels, "distance": np.sqrt(distances)})
        file = store.write_table(f"{store.new_folder('segments', generation)}/{CLUSTERS}", table)
        assigned.append(segment.replace(tables=segment.tables | {CLUSTERS: file}))
    return assigned
