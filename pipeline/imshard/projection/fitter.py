"""Fit projections as one store's settings ask."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from imshard import learn
from imshard.config import ProjectionSettings
from imshard.errors import UsageError
from imshard.features import create_descriptor
from imshard.learn.blocks import RowBlocks
from imshard.projection.discriminants import supervise
from imshard.projection.fit import fit_projection
from imshard.projection.model import Projection
from imshard.projection.scaling import ColumnGroup
from imshard.store.files import Store
from imshard.store.pages import first_segment
from imshard.store.records import Manifest


@dataclass(frozen=True)
class Fitter:
    blocks: tuple[ColumnGroup, ...]
    settings: ProjectionSettings
    seed: int

    @classmethod
    def of(cls, store: Store, manifest: Manifest, config: Mapping[str, Any]) -> Self:
        """For a manifest that has images, and settings as a snapshot records them."""
        arrays = first_segment(store, manifest.pages).arrays
        descriptors = {each.key: create_descriptor(each.name, each.options) for each in manifest.projected}
        blocks = tuple(
            ColumnGroup(arrays[key].shape[1], each.weight, each.standardise) for key, each in descriptors.items()
        )
        return cls(blocks, ProjectionSettings.model_validate(config["projection"]), config["seed"])

    def __call__(self, features: NDArray[Any], classes: NDArray[np.int64]) -> Projection:
        """`fit`, where the same (n, width) features are the rows and the examples."""
        return self.fit(features, (features, classes))

    def fit(
        self,
        rows: RowBlocks | NDArray[Any],
        examples: tuple[NDArray[Any], NDArray[np.int64]] | None,
        lesson: tuple[NDArray[Any], NDArray[Any]] | None = None,
    ) -> Projection:
        """`examples` are the features and classes of labelled images, if there are any."""
        settings, scores = self.settings, None
        if examples is not None and not 2 <= len(np.unique(examples[1])) < len(examples[1]):
            examples = None  # They show nothing of how classes differ, or of how one varies.
        if settings.select == "fisher" and settings.keep < 1:
            if examples is None:
                raise UsageError(
                    "projection.select=fisher needs labels of two classes or more, and two images of one. "
                    "Give --labels, or set projection.select=variance."
                )
            scores = learn.FisherSelector().fit(*examples).scores_
        options = {"dimensions": settings.dimensions, "seed": self.seed}
        projection = fit_projection(rows, self.blocks, **options, lesson=lesson, settings=settings, scores=scores)
        if settings.supervised and examples is not None:
            return supervise(projection, *examples)
        return projection
