"""Gather a store's labelled images, and fit the ensemble to their stored vectors or features."""

import json
import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard import learn
from imshard.classification.label_import import images_with_labels
from imshard.classification.predictions import input_names
from imshard.duplicates.stored import duplicate_table, has_verdicts
from imshard.errors import UsageError
from imshard.execution.job import Job, lacking
from imshard.snapshot.state import State
from imshard.stages.classify.held_out_projection import HeldOutProjection, owes_to_projection
from imshard.store.pages import segments_at
from imshard.store.records import File, Manifest, Model, fingerprint
from imshard.store.rows import content_keys
from imshard.store.selection import blocks_of

log = logging.getLogger(__name__)

_ROWS_A_BLOCK = 8192


@dataclass(frozen=True)
class TrainingSet:
    """The labelled images in order of place. `labels` counts the sorted `classes`."""

    ids: NDArray[np.int64]
    places: NDArray[np.int64]
    labels: NDArray[np.int32]
    classes: list[str]

    @property
    def checksum(self) -> str:
        return fingerprint(self.classes, File.of("", self.places.tobytes() + self.labels.tobytes()).checksum)


def training_set(job: Job, manifest: Manifest) -> TrainingSet:
    images = images_with_labels(job, manifest)
    classes = pc.unique(images["label"]).sort()
    if not len(classes):
        found = f"No row of {job.config.label_file} names an indexed image" if job.config.label_file else ""
        raise UsageError(
            f"{found or 'No image has a label'}. Give --labels folders, or a file with each image's path and label. "
            "A path is absolute, or starts from the file's folder or from a source."
        )
    if len(classes) == 1:
        raise UsageError(f"The labels name only one class, '{classes[0]}'. Label some images of another.")
    labels = pc.index_in(images["label"], classes).to_numpy()
    return TrainingSet(images["id"].to_numpy(), images["place"].to_numpy(), labels, classes.to_pylist())


def fit_classifier(job: Job, manifest: Manifest, examples: TrainingSet, key: str) -> Model:
    state, settings = State(job.store, manifest, job.config.recorded()), job.config.classifier
    names = input_names(manifest, settings.input)
    if lacking(manifest, *names):
        raise state.incomplete(settings.input)
    groups = _picture_groups(state, examples)
    _warn(state, examples, groups)
    chosen = settings.members or learn.default_members(len(examples.labels), len(examples.classes))
    presets = chosen if isinstance(chosen, dict) else {}
    members = {name: {**presets.get(name, {}), **(settings.options or {}).get(name, {})} for name in chosen}
    rule = settings.model_dump(exclude={"enabled", "input", "members", "options"})
    loaders = blocks_of(
        job.store, segments_at(job.store, manifest.pages, examples.places), names, examples.places, _ROWS_A_BLOCK
    )
    rows = learn.RowBlocks.of(loaders, job.workers.client)
    flattered = settings.input == "vectors" and owes_to_projection(job, manifest, len(rows))
    respace = HeldOutProjection(job, manifest, examples.places) if flattered else None
    with job.progress("Training", None):
        ensemble = learn.Ensemble(members, random_state=job.config.seed, **rule)
        classes = np.array(examples.classes, object)
        ensemble.fit_examples(learn.Examples.of(rows, examples.labels, len(classes)), classes, groups, respace=respace)
    report = ensemble.report_
    arrays = ensemble.scorer_.to_arrays() | {"classes": _as_bytes(examples.classes), "report": _as_bytes(report)}
    if len(doubted := ensemble.suspects_):
        found = examples.ids[doubted], examples.labels[doubted], ensemble.suspect_classes_
        arrays |= {"suspects": np.column_stack(found), "suspect_confidence": ensemble.suspect_confidence_}
    facts = {
        "classes": len(classes),
        "examples": report["examples"],
        "accuracy": round(report["accuracy"], 4),
        "labels": examples.checksum,
    }
    return Model(key=key, arrays=job.store.write_arrays(job.folder("models"), arrays), facts=facts)


def _as_bytes(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _picture_groups(state: State, examples: TrainingSet) -> NDArray[np.int64]:
    """A number for each example that it shares with its copies: identical files, and whatever runs have confirmed."""
    groups = content_keys(state.rows_at(examples.places, ["digest"]))
    if state.config["duplicates"]["find"] and has_verdicts(state.manifest):
        copies = duplicate_table(state, None)
        found = copies["group"].take(pc.index_in(pa.array(examples.ids), copies["id"]))
        groups = np.asarray(pc.coalesce(found.cast(pa.int64()), pa.array(groups)))
    return groups


def _warn(state: State, examples: TrainingSet, groups: NDArray[np.int64]) -> None:
    _, first, member_of = np.unique(groups, return_index=True, return_inverse=True)
    if len(clashes := np.flatnonzero(examples.labels != examples.labels[first][member_of])):
        pair = np.array([first[member_of[clashes[0]]], clashes[0]])
        paths, labels = state.names_at(examples.places[pair])[1], [examples.classes[n] for n in examples.labels[pair]]
        log.warning(
            "Copies of one picture have conflicting labels (%d in all), such as %s ('%s') and %s ('%s').",
            *(len(clashes), paths[0], labels[0], paths[1], labels[1]),
        )
    pictures = np.bincount(examples.labels[first], minlength=len(examples.classes))
    if lone := [f"'{examples.classes[number]}'" for number in np.flatnonzero(pictures < 2)]:
        log.warning(
            "A class with only one example is learned but cannot be tested. Label more of: %s%s.",
            ", ".join(lone[:5]),
            f" and {len(lone) - 5} others" if len(lone) > 5 else "",
        )
