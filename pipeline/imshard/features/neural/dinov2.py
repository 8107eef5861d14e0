"""DINOv2 (Oquab and others, 2023): the best features, and the teacher of the small network."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.neural.network import BuiltNetwork


class Dinov2(BuiltNetwork):
    """DINOv2's class token after the last layer, at unit length, with int8 matrix products."""

    version: ClassVar[int] = 2
    batch: ClassVar[int] = 1
    """Activations are quantised by their range in a call, so a call holds one image."""

    model: str = "facebook/dinov2-small"
    size: int = Field(168, ge=28, le=1022, multiple_of=14)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.concatenate([BuiltNetwork.describe(self, image[None]) for image in pixels])

    def build(self, weights: Mapping[str, NDArray[np.float32]]) -> bytes:
        from imshard.features.neural.dinov2_graph import build_graph

        return build_graph(weights, self.size)
