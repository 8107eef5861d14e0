"""Classify: keep the classifier fitted in the current space, and give every image its prediction."""

import logging

from imshard.classification.predictions import StoredClassifier, input_names
from imshard.errors import UsageError
from imshard.execution.job import Draft, Job
from imshard.stages.classify.training import fit_classifier, training_set
from imshard.stages.project import epoch_of
from imshard.store.parts import CLASSIFIER, PREDICTIONS
from imshard.store.records import Manifest, Model, fingerprint

log = logging.getLogger(__name__)


def classify(job: Job, draft: Draft) -> Draft:
    """New labels alone do not refit it, or each night would label the whole collection again."""
    manifest = draft.manifest
    if not (job.config.classifier.enabled and manifest.indexed):
        return _with_model(draft, None)
    if CLASSIFIER not in manifest.models or manifest.models[CLASSIFIER].key != _key(job, manifest):
        try:
            return train(job, draft)
        except UsageError as error:  # Search must not go stale because the labels have gone.
            log.warning("The store has no classifier for now. %s", error)
            return _with_model(draft, None)
    return _predict(job, draft)


def train(job: Job, draft: Draft) -> Draft:
    """Fit, unless the stored classifier came from these very labels and settings."""
    manifest = draft.manifest
    examples, model, key = training_set(job, manifest), manifest.models.get(CLASSIFIER), _key(job, manifest)
    if model is None or model.key != key or model.facts["labels"] != examples.checksum:
        draft = _with_model(draft, fit_classifier(job, manifest, examples, key))
    return _predict(job, draft).replace(report=StoredClassifier(job.store, draft.manifest.models[CLASSIFIER]).report())


def _key(job: Job, manifest: Manifest) -> str:
    settings = job.config.classifier
    space = epoch_of(manifest) if settings.input == "vectors" else input_names(manifest, settings.input)
    return fingerprint(space, settings.model_dump(), job.config.seed)


def _with_model(draft: Draft, model: Model | None) -> Draft:
    others = {name: each for name, each in draft.manifest.models.items() if name != CLASSIFIER}
    return draft.without_parts(PREDICTIONS).with_manifest(models=others | ({CLASSIFIER: model} if model else {}))


def _predict(job: Job, draft: Draft) -> Draft:
    model, names = draft.manifest.models[CLASSIFIER], input_names(draft.manifest, job.config.classifier.input)
    return job.fill_table("Predicting", draft, PREDICTIONS, names, lambda store: StoredClassifier(store, model).decide)
