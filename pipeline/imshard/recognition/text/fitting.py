"""Train a multilayer perceptron on more examples than would fit in memory as floats."""

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier

from imshard.recognition.text.network import Layers

_BATCH, _BATCHES_A_CALL = 384, 16
_AVERAGED = 0.3


def fit_layers(
    rows: NDArray[np.uint8], targets: NDArray, *, outputs: int, hidden: tuple[int, ...], epochs: int
) -> Layers:
    """Layers that take `rows` / 255 and give log odds. `targets` is (n,) class numbers, or (n, outputs) bits.

    The weights are averaged over the last part of training, which does the work of a falling learning rate.
    """
    random = np.random.default_rng(0)
    sample = rows[:: len(rows) // 10_000 + 1]
    mean = sample.mean(axis=0, dtype=np.float32)
    scale = np.float32(0.6 / (sample - mean).std())
    calls = max(1, len(rows) // (_BATCH * _BATCHES_A_CALL))
    chunks = [chunk for _ in range(epochs) for chunk in np.array_split(random.permutation(len(rows)), calls)]
    network = MLPClassifier(
        hidden, batch_size=min(_BATCH, len(rows)), learning_rate_init=2e-3, alpha=1e-3, shuffle=False, random_state=0
    )
    layers: Layers = []
    averaged = int(_AVERAGED * len(chunks)) + 1
    for number, chunk in enumerate(chunks):
        network.partial_fit((rows[chunk] - mean) * scale, targets[chunk], classes=np.arange(outputs))
        if number >= len(chunks) - averaged:
            shares = [np.vstack(pair) / averaged for pair in zip(network.coefs_, network.intercepts_, strict=True)]
            layers = list(map(np.add, layers, shares)) if layers else shares
    layers[0][-1] -= (mean * scale) @ layers[0][:-1]
    layers[0][:-1] *= 255 * scale
    # The weights of dead units decay to subnormal numbers, which slow every product that meets them.
    return [np.where(np.abs(layer) < 1e-12, np.float32(0), layer) for layer in layers]
