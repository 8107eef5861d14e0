"""Verify and identify in a store of irises or faces, and measure how well that works."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from imshard.config import Config
from imshard.errors import UsageError
from imshard.features import Descriptor, create_descriptor
from imshard.recognition.identities.matchers import IrisMatcher, Matcher, matcher_of
from imshard.recognition.identities.rates import error_rates, sample_people
from imshard.snapshot.queries import Embedder, ImageLike, Query
from imshard.snapshot.state import State
from imshard.store.files import Store
from imshard.store.records import Manifest
from imshard.store.snapshots import read_manifest, require_snapshot

_EVALUATED_IMAGES = 3000


def match(
    state: State, embedder: Embedder, first: ImageLike, second: ImageLike, *, false_match_rate: float | None = None
) -> dict[str, Any]:
    """`match`, `distance`, `threshold` and the `false_match_rate` that it follows from."""
    matcher = matcher_of(state, embedder, false_match_rate)
    if matcher is None:
        raise UsageError(
            f"{state.store.location} holds neither irises nor faces. "
            "Index with `--profile iris` or `--profile faces`; `match --profile iris` needs no store."
        )
    return _verify(matcher, [_one(embedder, first), _one(embedder, second)])


def match_by_settings(
    config: Config, first: ImageLike, second: ImageLike, *, false_match_rate: float | None = None
) -> dict[str, Any]:
    """`match` in the settings' store. If they name an iris code, they need no store, since nothing is fitted for it."""
    store, codes = Store(config.store, cached=True), _codes(config)
    if not codes:
        snapshot = require_snapshot(store)
        state = State(store, read_manifest(store, snapshot), snapshot.config)
        return match(state, Embedder(state), first, second, false_match_rate=false_match_rate)
    state = State(store, Manifest(), config.recorded())
    embedder = Embedder(state)
    matcher = IrisMatcher(state, embedder, max(codes, key=lambda code: code.weight), "", false_match_rate)
    return _verify(matcher, [_one(embedder, first), _one(embedder, second)])


def evaluate_identities(state: State, labelled: pa.Table) -> dict[str, Any] | None:
    """Error rates over pairs of images, given by `place` and `label`; None if the store is not one of identities.

    The record is empty unless two identities are labelled, and one of them twice.
    """
    matcher = matcher_of(state, Embedder(state))
    if matcher is None:
        return None
    people = np.asarray(labelled["label"].combine_chunks().dictionary_encode().indices, np.int64)
    chosen = sample_people(people, _EVALUATED_IMAGES, state.config["seed"])
    count = len(np.unique(people[chosen]))
    if not matcher.least_people <= count < len(chosen):
        return {}
    trials, figures = matcher.trials(labelled["place"].to_numpy()[chosen], people[chosen])
    return {"identities": count, **figures, **error_rates(trials, matcher.require_threshold())}


def _codes(config: Config) -> list[Descriptor]:
    descriptors = [create_descriptor(name, options) for name, options in sorted(config.descriptors.items())]
    return [each for each in descriptors if each.metric == "hamming"]


def _one(embedder: Embedder, image: ImageLike) -> Query:
    queries = list(islice(embedder.queries(image), 2))
    if len(queries) != 1 or queries[0].optional:
        raise UsageError(f"A match compares two single images, and {image} is not one.")
    return queries[0]


def _verify(matcher: Matcher, pair: Sequence[Query]) -> dict[str, Any]:
    distance, threshold = matcher.distance(*pair), matcher.require_threshold()
    return {
        "match": distance < threshold,
        "distance": distance,
        "threshold": threshold,
        "false_match_rate": matcher.false_match_rate,
    }
