"""MobileNetV4 (Qin and others, 2024): the network that is cheap enough for every image."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.features.neural.network import BuiltNetwork


class MobileNet(BuiltNetwork):
    """MobileNetV4-Conv-Small on 8-bit integers: its 1,280 head features at unit length, then 640 of layout."""

    version: ClassVar[int] = 2
    batch: ClassVar[int] = 8

    model: str = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
    size: int = Field(192, ge=96, le=1024, multiple_of=4)

    def build(self, weights: Mapping[str, NDArray[np.float32]]) -> bytes:
        from imshard.features.neural.mobilenet_graph import build_graph

        return build_graph(weights, self.size)
