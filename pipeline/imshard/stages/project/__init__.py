"""Project: turn each image's features into one unit vector, fitting the projection when that is due."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard import learn, projection
from imshard.errors import UsageError
from imshard.execution.job import Draft, Job, lacking
from imshard.execution.samples import sample_blocks
from imshard.execution.scratch import Scratch
from imshard.projection import Projection
from imshard.stages.project.supervision import Supervision
from imshard.stages.project.teaching import learn_lesson
from imshard.store.kinds import FACES
from imshard.store.parts import PROJECTION, VECTORS
from imshard.store.records import Array, Manifest, Model, Segment, fingerprint
from imshard.store.rows import read_rows
from imshard.store.selection import Selection

_ROWS_A_BLOCK = 2048
_DRIFT_IMAGES = 200
"""Drift is judged on at least this many new images, and a twentieth of the collection."""
_RESIDUAL_ROWS = 256


def project(job: Job, draft: Draft) -> Draft:
    if draft.manifest.descriptors and not draft.manifest.projected:
        names = ", ".join(each.name for each in draft.manifest.descriptors)
        raise UsageError(f"Vectors cannot be made of codes alone ({names}). Add a descriptor such as iris_gabor.")
    if not draft.manifest.indexed:
        return draft.with_manifest(models={}, lessons=())
    reason = refit_reason(job, draft.manifest, draft.summary.added + draft.summary.changed)
    supervision = Supervision.of(job, draft.manifest)
    if reason is None and supervision and supervision.key != draft.manifest.models[PROJECTION].facts.get("labels"):
        reason = "labels"
    if reason is None:
        draft = _apply(job, draft, fitted=False)
        reason = "drift" if _has_drifted(job, draft.manifest.models[PROJECTION]) else None
    if reason is None:
        return draft
    draft = _fit(job, draft.without_parts(VECTORS), supervision)
    return _apply(job, draft.replace(summary=draft.summary.replace(refit=reason)), fitted=True)


def refit_reason(job: Job, manifest: Manifest, arriving: int) -> str | None:
    """Why the projection must be fitted in this run, as far as is known before the new images are seen."""
    model = manifest.models.get(PROJECTION)
    if model is None:
        return "first"
    if model.key != _key(job, manifest):
        return "settings"
    if job.request.refit:
        return "requested"
    if model.facts["added"] + arriving > job.config.refit.growth * model.facts["images"]:
        return "growth"
    if arriving and manifest.kind == FACES and not model.facts["impostors"]:  # Too few to set a threshold.
        return "growth"
    return None


def _key(job: Job, manifest: Manifest) -> str:
    descriptors = [(each.key, each.options.get("weight")) for each in manifest.projected]
    return fingerprint(descriptors, job.config.teacher, job.config.projection.model_dump(), job.config.seed)


def _has_drifted(job: Job, model: Model) -> bool:
    """Whether the projection misses clearly more of the new images than of those that it was fitted on."""
    facts = model.facts
    enough = facts["added"] >= max(_DRIFT_IMAGES, facts["images"] / 20)
    return bool(enough and facts["added_residual"] > (1 + job.config.refit.drift) * facts["residual"] + 0.01)


def _fit(job: Job, draft: Draft, supervision: Supervision | None) -> Draft:
    """Fitting starts a new space, which `epoch` names. Whatever was built in the old one is then built again."""
    manifest, config = draft.manifest, job.config
    facts: dict[str, Any] = {"images": manifest.indexed, "added": 0, "residual": 0.0, "added_residual": 0.0}
    arrays = {}
    if manifest.kind.has_pictures:
        draft, lesson = learn_lesson(job, draft)
        names = [each.key for each in manifest.projected]
        size = config.projection.sample_size(manifest.indexed)
        loaders = sample_blocks(job, manifest.pages, names, size, _ROWS_A_BLOCK)
        rows = learn.RowBlocks.of(loaders, job.workers.client)
        with job.progress("Fitting the projection", None):
            fitter = projection.Fitter.of(job.store, manifest, config.recorded())
            fitted = fitter.fit(rows, supervision.examples() if supervision else None, lesson)
            facts |= supervision.facts(fitter) if supervision else {}
        arrays = job.store.write_arrays(job.folder("models"), fitted.arrays())
        facts |= {"explained": round(float(fitted.explained.sum()), 4), "taught": len(lesson[0]) if lesson else 0}
    model = Model(key=_key(job, manifest), arrays=arrays, facts=facts | {"epoch": job.folder("")[1:]})
    return draft.with_manifest(models=draft.manifest.models | {PROJECTION: model})


def epoch_of(manifest: Manifest) -> str:
    """Changes whenever the projection is fitted."""
    return str(manifest.models[PROJECTION].facts["epoch"])


def _apply(job: Job, draft: Draft, *, fitted: bool) -> Draft:
    manifest = draft.manifest
    model, pages = manifest.models[PROJECTION], lacking(manifest, VECTORS)
    shared = [each.key for each in manifest.projected], model, None if fitted else draft.fresh
    if manifest.kind.has_pictures:
        draft, results = job.update("Projecting", draft, pages, _project_segments, *shared)
    else:
        draft, results = job.revise(draft, pages, _project_segments, lambda _: shared, 0)
    count, total = sum(n for n, _ in results), sum(residual for _, residual in results)
    if not count:
        return draft
    facts = dict(model.facts)
    if fitted:
        facts["residual"] = round(total / count, 5)
    else:
        facts["added_residual"] = round(
            (facts["added_residual"] * facts["added"] + total) / (facts["added"] + count), 5
        )
        facts["added"] += count
    return draft.with_manifest(models=manifest.models | {PROJECTION: model.replace(facts=facts)})


def _project_segments(
    scratch: Scratch, segments: Sequence[Segment], names: Sequence[str], model: Model, fresh: Sequence[range] | None
) -> tuple[list[Segment], tuple[int, float]]:
    """Also gives how many images count, which are the `fresh` ones or all, and the sum of their estimated residuals."""
    store, done, count, total = scratch.store, [], 0, 0.0
    fitted = Projection.from_arrays(store.read_arrays(model.arrays)) if model.arrays else None
    for segment in (each for each in segments if each.indexed and not each.has(VECTORS)):
        array, residual = _project(scratch, segment, names, fitted) if fitted else (segment.arrays[names[0]], 0.0)
        done.append(segment.replace(arrays=segment.arrays | {VECTORS: array}))
        if fresh is None or any(segment.number in numbers for numbers in fresh):
            count, total = count + segment.indexed, total + segment.indexed * residual
    return done, (count, total)


def _project(scratch: Scratch, segment: Segment, names: Sequence[str], fitted: Projection) -> tuple[Array, float]:
    """A segment's vectors, and the mean residual of some of its images."""
    rows = read_rows(scratch.store, segment, ["slot"])
    features: NDArray[Any] = Selection.of(scratch.store, [segment], names, rows["place"].to_numpy())()
    vectors = np.zeros((segment.slots, fitted.dimensions), np.float16)
    vectors[rows["slot"].to_numpy()] = fitted.apply(features)
    residual = float(fitted.residual(features[:: 1 + len(features) // _RESIDUAL_ROWS]).mean())
    return scratch.store.write_array(f"{scratch.new_folder('segments')}/{VECTORS}", vectors), residual
