"""The layers of MobileNetV4-Conv-Small, read from the tensors that timm publishes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from imshard.features.neural.network import IMAGENET_STD
from imshard.features.neural.quantise import Doubles

Weights = Mapping[str, NDArray[np.float32]]


class Layer(NamedTuple):
    """A convolution with its batch normalisation folded in."""

    kernel: Doubles
    """(outputs, inputs, side, side), where a depthwise layer has one input."""
    bias: Doubles
    stride: int
    relu: bool
    mean: Doubles
    deviation: Doubles
    """Each output's mean and standard deviation over the training set, before the ReLU."""

    @property
    def depthwise(self) -> bool:
        return self.kernel.shape[1] == 1

    def windows(self, maps: Doubles) -> Doubles:
        """The (n, rows, columns, channels, side, side) patches that the layer reads from channels-last maps."""
        side = self.kernel.shape[-1]
        padded = np.pad(maps, [(0, 0), (side // 2,) * 2, (side // 2,) * 2, (0, 0)])
        return sliding_window_view(padded, (side, side), axis=(1, 2))[:, :: self.stride, :: self.stride]

    def apply(self, maps: Doubles) -> Doubles:
        """Run the layer on (n, rows, columns, channels) maps in float64: slow, but alike on every machine."""
        if self.depthwise:
            outputs = np.einsum("nrcdij,dij->nrcd", self.windows(maps), self.kernel[:, 0])
        else:
            outputs = np.tensordot(self.windows(maps), self.kernel, axes=([3, 4, 5], [1, 2, 3]))
        return np.maximum(outputs + self.bias, 0) if self.relu else outputs + self.bias


class Stage(NamedTuple):
    """Layers in sequence. With `skip`, the stage's input is added to their result."""

    layers: list[Layer]
    skip: bool = False


def read_trunk(weights: Weights) -> list[Stage]:
    """From pixel values less their mean, to the map of 128 channels at 1/32 of the input's size."""
    stem = _fold(weights, "conv_stem", "bn1", stride=2)
    stages = [Stage([stem._replace(kernel=stem.kernel / (255 * np.array(IMAGENET_STD))[:, None, None])])]
    for name, stride in (("0.0", 2), ("0.1", 1), ("1.0", 2), ("1.1", 1)):
        stages.append(Stage([_fold(weights, f"blocks.{name}.conv", f"blocks.{name}.bn1", stride=stride)]))
    return stages + [_bottleneck(weights, group, number) for group in (2, 3) for number in range(6)]


def read_top(weights: Weights) -> tuple[Layer, Layer]:
    """The layer that widens the trunk's map to 960 channels, and the head that follows their pooling."""
    return _fold(weights, "blocks.4.0.conv", "blocks.4.0.bn1"), _fold(weights, "conv_head", "norm_head")


def _bottleneck(weights: Weights, group: int, number: int) -> Stage:
    layers = []
    for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
        name = f"blocks.{group}.{number}.{part}"
        if part.startswith("pw") or f"{name}.conv.weight" in weights:
            stride = 2 if number == 0 and part == "dw_mid" else 1
            layers.append(
                _fold(weights, f"{name}.conv", f"{name}.bn", stride=stride, relu=part in ("pw_exp", "dw_mid"))
            )
    return Stage(layers, skip=number > 0)


def _fold(weights: Weights, convolution: str, norm: str, *, stride: int = 1, relu: bool = True) -> Layer:
    scale, shift, mean, variance = (
        weights[f"{norm}.{name}"].astype(np.float64) for name in ("weight", "bias", "running_mean", "running_var")
    )
    gain = scale / np.sqrt(variance + 1e-5)
    kernel = weights[f"{convolution}.weight"] * gain[:, None, None, None]
    return Layer(kernel, shift - gain * mean, stride, relu, shift, np.abs(gain) * np.sqrt(variance))
