"""MobileNetV4-Conv-Small as an ONNX graph, from the tensors that timm publishes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.features.neural.graph import FLOAT, Graph
from imshard.features.neural.network import IMAGENET_MEAN, IMAGENET_STD

Weights = Mapping[str, NDArray[np.float32]]


class Layer(NamedTuple):
    """A convolution with its batch normalisation folded in."""

    kernel: NDArray[np.float32]
    bias: NDArray[np.float32]
    stride: int
    relu: bool

    @property
    def attributes(self) -> dict[str, object]:
        channels, inputs, side, _ = self.kernel.shape
        return {"strides": [self.stride] * 2, "pads": [side // 2] * 4, "group": channels if inputs == 1 else 1}


class Stage(NamedTuple):
    layers: list[Layer]
    skip: bool = False


def fold(weights: Weights, convolution: str, norm: str, *, stride: int = 1, relu: bool = True) -> Layer:
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + np.float32(1e-5))
    bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return Layer(weights[f"{convolution}.weight"] * gain[:, None, None, None], bias, stride, relu)


def read_stages(weights: Weights) -> list[Stage]:
    stem = fold(weights, "conv_stem", "bn1", stride=2)
    stem = stem._replace(kernel=stem.kernel / (255 * np.array(IMAGENET_STD, np.float32))[:, None, None])
    stages = [Stage([stem])]
    for name, stride in (("0.0", 2), ("0.1", 1), ("1.0", 2), ("1.1", 1)):
        stages.append(Stage([fold(weights, f"blocks.{name}.conv", f"blocks.{name}.bn1", stride=stride)]))
    for group in (2, 3):
        for number in range(6):
            layers = []
            for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
                name = f"blocks.{group}.{number}.{part}"
                if part.startswith("pw") or f"{name}.conv.weight" in weights:
                    stride = 2 if number == 0 and part == "dw_mid" else 1
                    relu = part in ("pw_exp", "dw_mid")
                    layers.append(fold(weights, f"{name}.conv", f"{name}.bn", stride=stride, relu=relu))
            stages.append(Stage(layers, skip=number > 0))
    return [*stages, Stage([fold(weights, "blocks.4.0.conv", "blocks.4.0.bn1")])]


def convolve(graph: Graph, value: str, layer: Layer) -> str:
    value = graph.add("Conv", value, layer.kernel, layer.bias, **layer.attributes)
    return graph.add("Relu", value) if layer.relu else value


def build_graph(weights: Weights, size: int) -> bytes:
    graph = Graph(size)
    value = graph.add("Cast", graph.add("Transpose", "pixels", perm=[0, 3, 1, 2]), to=FLOAT)
    value = graph.add("Sub", value, 255 * np.array(IMAGENET_MEAN, np.float32)[:, None, None])
    for stage in read_stages(weights):
        entry = value
        for layer in stage.layers:
            value = convolve(graph, value, layer)
        if stage.skip:
            value = graph.add("Add", value, entry)
    pooled = graph.add("GlobalAveragePool", value)
    head = convolve(graph, pooled, fold(weights, "conv_head", "norm_head"))
    return graph.finish([graph.add("Flatten", graph.add("Concat", graph.add("Sqrt", pooled), head, axis=1))])
