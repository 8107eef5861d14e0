"""DINOv2 as an ONNX graph for one image, from the tensors that the transformers library publishes."""

from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.features.neural.graph import FLOAT, RUNTIME, Graph
from imshard.features.neural.network import IMAGENET_MEAN, IMAGENET_STD
from imshard.features.neural.quantise import steps_of

Floats = NDArray[np.float32]
Weights = Mapping[str, Floats]

PATCH = 14
HEAD_WIDTH = 64
EPSILON = 1e-6


def build_graph(weights: Weights, size: int) -> bytes:
    """The model from (1, size, size, 3) pixels to the (1, width) class token, at unit length."""
    graph = Graph(size)
    tokens = _embed(graph, weights, size // PATCH)
    depth = sum(name.endswith(".norm1.weight") for name in weights)
    for number in range(depth):
        tokens = _block(graph, weights, f"encoder.layer.{number}", tokens, last=number == depth - 1)
    token = graph.add("Flatten", _norm(graph, weights, "layernorm", tokens))
    return graph.finish(graph.add("LpNormalization", token))


def _embed(graph: Graph, weights: Weights, side: int) -> str:
    """Cut the picture into patches and give each, and the class token, its position."""
    kernel = weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    kernel = kernel / (255 * np.array(IMAGENET_STD, np.float32))[:, None]
    mean = 255 * np.array(IMAGENET_MEAN, np.float32)[:, None]
    bias = weights["embeddings.patch_embeddings.projection.bias"] - (kernel * mean).sum(axis=(0, 1, 2))
    positions = weights["embeddings.position_embeddings"][0]
    trained = round((len(positions) - 1) ** 0.5)
    planes = np.ascontiguousarray(positions[1:].T).reshape(-1, trained, trained)
    grid = np.stack([cv2.resize(plane, (side, side), interpolation=cv2.INTER_CUBIC).ravel() for plane in planes], 1)

    patches = graph.add("Reshape", "pixels", np.array([side, PATCH, side, PATCH * 3]))
    patches = graph.add("Transpose", patches, perm=[0, 2, 1, 3])
    patches = graph.add("Cast", graph.add("Reshape", patches, np.array([1, side * side, -1])), to=FLOAT)
    tokens = graph.add("Add", graph.add("MatMul", patches, kernel.reshape(-1, len(bias))), grid + bias)
    return graph.add("Concat", weights["embeddings.cls_token"] + positions[0], tokens, axis=1)


def _block(graph: Graph, weights: Weights, name: str, tokens: str, *, last: bool) -> str:
    parts = [f"{name}.attention.attention.{part}" for part in ("query", "key", "value")]
    matrix, bias = (np.concatenate([weights[f"{part}.{kind}"] for part in parts]) for kind in ("weight", "bias"))
    joined = _normed_linear(graph, weights, f"{name}.norm1", tokens, matrix, bias)
    width = matrix.shape[1]
    query, key, value = (
        graph.add("Slice", joined, np.array([start]), np.array([start + width]), np.array([2]))
        for start in (0, width, 2 * width)
    )
    if last:  # Only the class token is read afterwards.
        query, tokens = (graph.add("Gather", each, np.array([0]), axis=1) for each in (query, tokens))
    attended = graph.add("MultiHeadAttention", query, key, value, num_heads=width // HEAD_WIDTH, domain=RUNTIME)
    gain = weights[f"{name}.layer_scale1.lambda1"]
    tokens = graph.add("Add", tokens, _scaled_linear(graph, weights, f"{name}.attention.output.dense", attended, gain))

    matrix, bias = weights[f"{name}.mlp.fc1.weight"], weights[f"{name}.mlp.fc1.bias"]
    hidden = graph.add("Gelu", _normed_linear(graph, weights, f"{name}.norm2", tokens, matrix, bias), domain=RUNTIME)
    gain = weights[f"{name}.layer_scale2.lambda1"]
    return graph.add("Add", tokens, _scaled_linear(graph, weights, f"{name}.mlp.fc2", hidden, gain))


def _norm(graph: Graph, weights: Weights, name: str, value: str) -> str:
    return graph.add("LayerNormalization", value, weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon=EPSILON)


def _normed_linear(graph: Graph, weights: Weights, norm: str, value: str, matrix: Floats, bias: Floats) -> str:
    """The norm's gains span a wide range, so the activations and the weights each take their square root."""
    gain = weights[f"{norm}.weight"]
    share = np.sqrt(np.maximum(np.abs(gain), np.float32(1e-6)))
    normed = graph.add("LayerNormalization", value, gain / share, epsilon=EPSILON)
    shift = (matrix * weights[f"{norm}.bias"]).sum(axis=1, dtype=np.float64).astype(np.float32)
    return _linear(graph, normed, matrix * share, bias + shift)


def _scaled_linear(graph: Graph, weights: Weights, name: str, value: str, gain: Floats) -> str:
    return _linear(graph, value, weights[f"{name}.weight"] * gain[:, None], weights[f"{name}.bias"] * gain)


def _linear(graph: Graph, value: str, matrix: Floats, bias: Floats) -> str:
    steps = steps_of(matrix)
    codes = np.rint(matrix / steps[:, None]).astype(np.int8)
    return graph.add("DynamicQuantizeMatMul", value, np.ascontiguousarray(codes.T), steps, "", bias, domain=RUNTIME)
