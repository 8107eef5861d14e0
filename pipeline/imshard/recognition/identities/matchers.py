"""How a store of identities measures the distance between two images, and where it draws the line."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard import projection
from imshard.errors import StoreError, UsageError
from imshard.features import Descriptor
from imshard.recognition import identities
from imshard.recognition.identities import faces
from imshard.recognition.identities.rates import Trials
from imshard.snapshot.queries import Embedder, Query
from imshard.snapshot.state import State
from imshard.store.kinds import FACES, IRISES
from imshard.store.parts import PROJECTION

IRIS_RATE, FACE_RATE = 1e-6, 0.01
"""The default shares of comparisons of strangers that may be called a match."""
_CODES_AT_ONCE = 1 << 14

Places = NDArray[np.int64]


class Matcher(ABC):
    least_people: int
    """Labelled identities that `trials` needs."""

    def __init__(self, state: State, embedder: Embedder, false_match_rate: float) -> None:
        if not 0 < false_match_rate < 1:
            raise UsageError(f"The false-match rate must lie between 0 and 1, not {false_match_rate}.")
        self.state, self.embedder, self.false_match_rate = state, embedder, false_match_rate

    @abstractmethod
    def distance(self, first: Query, second: Query) -> float: ...

    @abstractmethod
    def threshold(self, gallery: int) -> float | None:
        """A distance below this is a match when `gallery` images are tried. None if the store is too small to tell."""

    @abstractmethod
    def trials(self, places: Places, people: NDArray[np.int64]) -> tuple[Trials, dict[str, float]]:
        """Distances between stored images, with `top_match` and any other figures that come of them."""

    def require_threshold(self) -> float:
        if (threshold := self.threshold(1)) is None:
            raise StoreError(
                f"A threshold for faces needs at least {faces.LEAST_IMAGES} images in {self.state.store.location}. "
                "Index more, of different people."
            )
        return threshold


def matcher_of(state: State, embedder: Embedder, false_match_rate: float | None = None) -> Matcher | None:
    """None unless the store holds identities. Of several iris codes, that with the greatest weight is used."""
    if state.manifest.kind == IRISES:
        codes = [each for each in state.manifest.descriptors if each not in state.manifest.projected]
        code = max(codes, key=lambda each: each.options["weight"])
        return IrisMatcher(state, embedder, embedder.descriptor(code), code.key, false_match_rate)
    return FaceMatcher(state, embedder, false_match_rate) if state.manifest.kind == FACES else None


class IrisMatcher(Matcher):
    """Every allowed code is compared: no index can skip any under a masked distance over rotations."""

    least_people = 2

    def __init__(self, state: State, embedder: Embedder, code: Descriptor, key: str, rate: float | None) -> None:
        super().__init__(state, embedder, IRIS_RATE if rate is None else rate)
        self._code, self._key = code, key

    def distance(self, first: Query, second: Query) -> float:
        return float(identities.hamming.distances(self.encode(first), self.encode(second))[0, 0])

    def threshold(self, gallery: int) -> float:
        return identities.hamming.threshold(self.false_match_rate, gallery)

    def encode(self, query: Query) -> NDArray[np.uint8]:
        """One row."""
        if query.place is not None:
            return self._stored(np.array([query.place]))
        return self._code.describe(self.embedder.prepare(query, [self._code])[0][None])

    def nearest(self, codes: Sequence[NDArray[np.uint8]], places: Places, k: int) -> list[tuple[Places, NDArray[Any]]]:
        """For each code, the k nearest of `places` and their distances."""
        found, least = np.empty((len(codes), 0), np.int64), np.empty((len(codes), 0), np.float32)
        for start in range(0, len(places) if codes else 0, _CODES_AT_ONCE):
            block = places[start : start + _CODES_AT_ONCE]
            least = np.hstack([least, identities.hamming.distances(np.concatenate(codes), self._stored(block))])
            found = np.hstack([found, np.tile(block, (len(codes), 1))])
            best = np.argsort(least, axis=1, kind="stable")[:, :k]
            found, least = np.take_along_axis(found, best, axis=1), np.take_along_axis(least, best, axis=1)
        return list(zip(found, least, strict=True))

    def trials(self, places: Places, people: NDArray[np.int64]) -> tuple[Trials, dict[str, float]]:
        codes = self._stored(places)
        distances = np.concatenate([identities.hamming.distances(part, codes) for part in np.array_split(codes, 16)])
        unrotated = Trials.among(identities.hamming.distances(codes, codes, turn=0), people).impostor
        np.fill_diagonal(distances, np.inf)
        hits = (people[distances.argmin(axis=1)] == people)[np.bincount(people)[people] > 1]
        figures = {"top_match": float(hits.mean()), "impostor_mean_unrotated": float(unrotated.mean())}
        return Trials.among(distances, people), figures

    def _stored(self, places: Places) -> NDArray[np.uint8]:
        return self.state.arrays_at(places, [self._key])


class FaceMatcher(Matcher):
    """The distance is 1 less the cosine of the vectors."""

    least_people = faces.LEAST_PEOPLE

    def __init__(self, state: State, embedder: Embedder, rate: float | None) -> None:
        super().__init__(state, embedder, FACE_RATE if rate is None else rate)

    def distance(self, first: Query, second: Query) -> float:
        vectors = self.embedder.embed([first, second])[1]
        return max(1 - float(vectors[0] @ vectors[1]), 0)

    def threshold(self, gallery: int) -> float | None:
        measured = self.state.model(PROJECTION).facts["impostors"]
        return faces.Impostors(**measured).threshold(self.false_match_rate, gallery) if measured else None

    def trials(self, places: Places, people: NDArray[np.int64]) -> tuple[Trials, dict[str, float]]:
        """The store's projection was fitted on these very images, so others are fitted that leave them out."""
        state = self.state
        features = state.arrays_at(places, [each.key for each in state.manifest.projected])
        fit = projection.Fitter.of(state.store, state.manifest, state.config)
        return faces.unseen_trials(features, people, fit), {"top_match": faces.unseen_rank_one(features, people, fit)}
