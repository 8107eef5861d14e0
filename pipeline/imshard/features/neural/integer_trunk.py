"""A convolutional trunk as ONNX nodes on 8-bit integers.

Every channel has a step of its own, folded into the weights on both sides of it. The steps come from the
statistics in the batch normalisations and from a few drawn pictures, never from the user's images.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imshard.features.neural.graph import RUNTIME, Graph
from imshard.features.neural.mobilenet_layers import Layer, Stage
from imshard.features.neural.network import IMAGENET_MEAN
from imshard.features.neural.quantise import Doubles, calibration_pictures, round_with_feedback, steps_of

# How many standard deviations from its mean a channel may go before it is clipped. Depthwise layers fire
# rarely and strongly, and the terms of a sum are correlated.
RELU_REACH, DEPTHWISE_REACH, SIGNED_REACH, SUM_REACH = 8, 24, 7, 10
HEADROOM, LEAST_TOP = 1.2, 0.8
"""Of the most that the drawn pictures reach, and of the median channel's top: a silent channel can still fire."""
GREY = 116
"""The pixel value that pads the picture: near the mean of all three channels."""
ONE = np.float32(1)


class Coded(NamedTuple):
    """A channels-last uint8 map that stands for `(code - zero) * steps`, and its true values on the drawn pictures."""

    name: str
    steps: Doubles
    zero: int
    samples: Doubles


class Integers(NamedTuple):
    """A layer that acts on a map's codes: its outputs are `(codes * inputs + bias) * steps`."""

    codes: NDArray[np.int8]
    bias: NDArray[np.int32]
    steps: Doubles


def add_trunk(graph: Graph, stages: list[Stage], size: int) -> Coded:
    """Run the stages on the graph's pixels. The first is one 3 x 3 layer of stride 2."""
    value = _stem(graph, stages[0].layers[0], size)
    terms: list[Layer] = []
    for stage in stages[1:]:
        entry, last = value, stage.layers[-1]
        for layer in stage.layers[:-1]:
            value = _convolve(graph, value, layer)
        if stage.skip:
            terms.append(last)
            steps = _sum_steps(terms)
            value = _add(graph, _convolve(graph, value, last, steps), _recode(graph, entry, steps))
        else:
            terms = [last]
            value = _convolve(graph, value, last)
    return value


def integers(value: Coded, layer: Layer) -> Integers:
    """Round a layer for this input, and move the mean effect of the rounding into its bias."""
    kernel = layer.kernel * (value.steps[:, None, None, None] if layer.depthwise else value.steps[:, None, None])
    rows = kernel.reshape(len(kernel), -1)
    steps = steps_of(rows, 127) if layer.depthwise else steps_of(rows)  # Depthwise products are summed in 32 bits.
    steps = np.maximum(steps, np.abs(layer.bias) / 2**24)
    rows = rows / steps[:, None]
    inputs = value.samples / value.steps
    if layer.depthwise:
        codes = np.rint(rows)
        lost = (rows - codes).sum(axis=1) * inputs.mean(axis=(0, 1, 2))
    else:
        patches = layer.windows(inputs).reshape(-1, rows.shape[1])
        codes = round_with_feedback(rows, np.cov(patches, rowvar=False))
        lost = (rows - codes) @ patches.mean(axis=0)
    bias = np.rint(layer.bias / steps + lost).astype(np.int32)
    return Integers(codes.reshape(kernel.shape).astype(np.int8), bias, steps)


def _own_steps(layer: Layer, samples: Doubles) -> Doubles:
    seen = HEADROOM * np.abs(samples).max(axis=(0, 1, 2)) + 1e-6
    if not layer.relu:
        return np.maximum(np.abs(layer.mean) + SIGNED_REACH * layer.deviation, seen) / 127
    tops = np.maximum(layer.mean + (DEPTHWISE_REACH if layer.depthwise else RELU_REACH) * layer.deviation, seen)
    return np.maximum(tops, LEAST_TOP * np.median(tops)) / 255


def _sum_steps(terms: list[Layer]) -> Doubles:
    mean = np.sum([term.mean for term in terms], axis=0)
    return (np.abs(mean) + SUM_REACH * np.linalg.norm([term.deviation for term in terms], axis=0) + 1e-6) / 127


def _stem(graph: Graph, layer: Layer, size: int) -> Coded:
    """The runtime's fast kernel wants channels in fours. So four pixels count as one, and give two outputs."""
    layer = layer._replace(bias=layer.bias + layer.kernel.sum(axis=(2, 3)) @ (GREY - 255 * np.array(IMAGENET_MEAN)))
    packed = graph.add("Reshape", "pixels", np.array([-1, size, size // 4, 12]))
    value = Coded(packed, np.ones(3), GREY, calibration_pictures(24, 128).astype(np.float64) - GREY)
    samples = layer.apply(value.samples)
    steps = _own_steps(layer, samples)
    narrow = integers(value, layer)
    pairs = np.zeros((2, len(steps), 3, 3, 8), np.int8)
    pairs[0, ..., 3:6] = pairs[1, ..., 5:8] = narrow.codes
    codes = pairs.reshape(-1, 3, 3, 2, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 3, 2)
    wide = Integers(codes, np.tile(narrow.bias, 2), np.tile(narrow.steps, 2))
    name = _node(graph, value, wide, np.tile(steps, 2), 0, strides=[2, 1], pads=[1, 1, 1, 0])
    return Coded(graph.add("Reshape", name, np.array([-1, size // 2, size // 2, len(steps)])), steps, 0, samples)


def _convolve(graph: Graph, value: Coded, layer: Layer, steps: Doubles | None = None) -> Coded:
    samples = layer.apply(value.samples)
    steps = _own_steps(layer, samples) if steps is None else steps
    zero = 0 if layer.relu else 128  # Saturating at code 0 is the ReLU.
    shape = {"strides": [layer.stride] * 2, "pads": [layer.kernel.shape[-1] // 2] * 4}
    name = _node(graph, value, integers(value, layer), steps, zero, group=len(steps) if layer.depthwise else 1, **shape)
    return Coded(name, steps, zero, samples)


def _recode(graph: Graph, value: Coded, steps: Doubles) -> Coded:
    """The same map in other steps. A depthwise convolution is the one operator that scales channel by channel."""
    identity = Integers(np.ones((len(steps), 1, 1, 1), np.int8), np.zeros(len(steps), np.int32), value.steps)
    return value._replace(name=_node(graph, value, identity, steps, value.zero, group=len(steps)), steps=steps)


def _node(graph: Graph, value: Coded, layer: Integers, steps: Doubles, zero: int, **shape: Any) -> str:
    source = (value.name, ONE, np.uint8(value.zero))
    kernel = (layer.codes, (layer.steps / steps).astype(np.float32), np.int8(0))
    operands = (*source, *kernel, ONE, np.uint8(zero), layer.bias)
    return graph.add("QLinearConv", *operands, channels_last=1, domain=RUNTIME, **shape)


def _add(graph: Graph, first: Coded, second: Coded) -> Coded:
    coding = (ONE, np.uint8(first.zero))
    name = graph.add("QLinearAdd", first.name, *coding, second.name, *coding, *coding, domain=RUNTIME)
    return first._replace(name=name, samples=first.samples + second.samples)
