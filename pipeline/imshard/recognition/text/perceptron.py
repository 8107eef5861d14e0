"""A multilayer perceptron as plain arrays, trained on more examples than would fit in memory as floats."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from imshard.learn.supervised.descent import Adam
from imshard.learn.supervised.losses import logistic, logistic_bits
from imshard.learn.supervised.scorers import Linear, Network

Layers = list[NDArray[np.float32]]
"""Each is (inputs + 1, outputs): the weights, above a row of biases."""

_BATCH, _BATCHES_A_CHUNK = 384, 16
_LEARNING_RATE, _PENALTY = 2e-3, 1e-3
_INPUT_DEVIATION = 0.6
_AVERAGED_SHARE = 0.3
"""The weights are averaged over this last part of training, which does the work of a falling learning rate."""
_DEAD_WEIGHT = 1e-12
"""The weights of dead units decay to subnormal numbers, which slow every product that meets them."""


def network_of(layers: Layers) -> Network:
    """The network whose weights are views of these arrays."""
    return Network([Linear(layer[:-1], layer[-1]) for layer in layers])


def fit_layers(
    rows: NDArray[np.uint8], targets: NDArray, *, outputs: int, hidden: tuple[int, ...], epochs: int
) -> Layers:
    """Layers that take `rows` / 255 and give log odds. `targets` is (n,) class numbers, or (n, outputs) bits."""
    random = np.random.default_rng(0)
    sample = rows[:: len(rows) // 10_000 + 1]
    mean = sample.mean(axis=0, dtype=np.float32)
    scale = np.float32(_INPUT_DEVIATION / (sample - mean).std())
    count = max(1, len(rows) // (_BATCH * _BATCHES_A_CHUNK))
    chunks = [chunk for _ in range(epochs) for chunk in np.array_split(random.permutation(len(rows)), count)]
    current = _random_layers([rows.shape[1], *hidden, outputs])
    loss = logistic if targets.ndim == 1 else logistic_bits
    descent = Adam(network_of(current).layers, loss, rate=_LEARNING_RATE, penalty=_PENALTY)
    layers, averaged = [np.zeros_like(layer) for layer in current], int(_AVERAGED_SHARE * len(chunks)) + 1
    for number, chunk in enumerate(chunks):
        batches = np.split(chunk, range(_BATCH, len(chunk), _BATCH))
        descent.learn(((rows[batch] - mean) * scale, targets[batch]) for batch in batches)
        if number >= len(chunks) - averaged:
            for total, layer in zip(layers, current, strict=True):
                total += layer / averaged
    layers[0][-1] -= (mean * scale) @ layers[0][:-1]
    layers[0][:-1] *= 255 * scale
    return [np.where(np.abs(layer) < _DEAD_WEIGHT, np.float32(0), layer) for layer in layers]


def _random_layers(sizes: list[int]) -> Layers:
    """Glorot and Bengio's uniform start, from a generator whose stream NumPy never changes."""
    random = np.random.RandomState(0)
    bounds = [(np.sqrt(6 / (inputs + outputs)), (inputs + 1, outputs)) for inputs, outputs in pairwise(sizes)]
    return [random.uniform(-bound, bound, shape).astype(np.float32) for bound, shape in bounds]
