"""The `mobilenet` descriptor's ONNX graph: what a picture shows, and roughly where."""

import numpy as np
from numpy.typing import NDArray

from imshard.features.neural.graph import RUNTIME, Graph
from imshard.features.neural.integer_trunk import ONE, Coded, add_trunk, integers
from imshard.features.neural.mobilenet_layers import Layer, Weights, read_top, read_trunk

CENTRE_SPREAD = 0.42
"""The standard deviation of the pooling weights, as a share of the side. Subjects tend to be in the middle."""
WAVES = ((1, 0), (0, 1), (1, 1), (2, 0), (0, 2))
"""The layout's cosine patterns, in half periods down and across."""
LAYOUT_WEIGHT = 0.4
"""More helps with posed subjects, and costs with cropped or off-centre ones."""


def build_graph(weights: Weights, size: int) -> bytes:
    """The model from (n, size, size, 3) pixels to (n, 1280 + 640) features."""
    graph = Graph(size)
    side = -(-size // 32)
    trunk = add_trunk(graph, read_trunk(weights), size)
    cells = trunk._replace(name=graph.add("Reshape", trunk.name, np.array([-1, side * side, len(trunk.steps)])))
    content = _content(graph, cells, *read_top(weights), side)
    return graph.finish(graph.add("Concat", content, _layout(graph, cells, side), axis=1))


def pooling_weights(side: int) -> NDArray[np.float32]:
    """(1, side * side) weights that sum to 1."""
    profile = np.exp(-0.5 * ((_centres(side) - 0.5) / CENTRE_SPREAD) ** 2)
    return (np.outer(profile, profile).reshape(1, -1) / profile.sum() ** 2).astype(np.float32)


def layout_patterns(side: int) -> NDArray[np.float32]:
    """(5, side * side) orthonormal rows, each of which sums to 0."""
    waves = np.cos(np.pi * np.arange(3)[:, None] * _centres(side))
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.array([np.outer(waves[down], waves[across]).ravel() for down, across in WAVES], np.float32)


def _centres(side: int) -> NDArray[np.float64]:
    return (np.arange(side) + 0.5) / side


def _content(graph: Graph, cells: Coded, widen: Layer, head: Layer, side: int) -> str:
    codes, bias, steps = integers(cells, widen)
    operands = (codes[:, :, 0, 0].T, ONE, steps.astype(np.float32), np.uint8(cells.zero), "")
    wide = graph.add("MatMulIntegerToFloat", cells.name, *operands, (bias * steps).astype(np.float32), domain=RUNTIME)
    pooled = graph.add("Flatten", graph.add("MatMul", pooling_weights(side), graph.add("Relu", wide)))
    value = graph.add("Gemm", pooled, head.kernel[:, :, 0, 0].T.astype(np.float32), head.bias.astype(np.float32))
    return graph.add("LpNormalization", graph.add("Relu", value))


def _layout(graph: Graph, cells: Coded, side: int) -> str:
    codes = graph.add("DequantizeLinear", cells.name, ONE, np.uint8(cells.zero))
    moments = graph.add("Mul", graph.add("MatMul", layout_patterns(side), codes), cells.steps.astype(np.float32))
    return graph.add("Mul", graph.add("LpNormalization", graph.add("Flatten", moments)), np.float32(LAYOUT_WEIGHT))
