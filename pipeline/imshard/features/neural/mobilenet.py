"""MobileNetV4 (Qin and others, 2024): the network that is cheap enough for every image."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.neural.network import BuiltNetwork


class MobileNet(BuiltNetwork):
    """The square roots of MobileNetV4-Conv-Small's 960 pooled features, then its 1,280 head features."""

    batch: ClassVar[int] = 4

    model: str = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
    size: int = Field(192, ge=32, le=1024)

    def build(self, weights: Mapping[str, NDArray[np.float32]]) -> bytes:
        from imshard.features.neural.mobilenet_graph import build_graph

        return build_graph(weights, self.size)
