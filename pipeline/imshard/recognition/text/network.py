"""A trained multilayer perceptron as a list of arrays, which runs without importing the library that trained it."""

import numpy as np
from numpy.typing import NDArray

Layers = list[NDArray[np.float32]]
"""Each is (inputs + 1, outputs): the weights, above a row of biases."""


def forward(layers: Layers, rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """The last layer's sums, with rectifiers between layers."""
    for number, layer in enumerate(layers):
        rows = (np.maximum(rows, 0) if number else rows) @ layer[:-1]
        rows += layer[-1]
    return rows
