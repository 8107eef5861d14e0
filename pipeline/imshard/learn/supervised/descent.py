"""The training loop of every multilayer perceptron: back-propagation, a batch at a time. It needs no scikit-learn."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from imshard.learn.supervised.losses import Loss, logistic
from imshard.learn.supervised.scorers import Linear


class Descent:
    """Trains `layers`, which have rectifiers between them, in place. A subclass says how a slope moves a value."""

    def __init__(self, layers: list[Linear], loss: Loss) -> None:
        self.layers, self.loss, self.steps = layers, loss, 0
        self.values = [array for layer in layers for array in (layer.weights, layer.offsets)]
        self.velocities = [np.zeros_like(value) for value in self.values]

    def learn(self, batches: Iterable[tuple[NDArray, NDArray]]) -> None:
        """Take a step for each batch of rows and their targets."""
        for rows, targets in batches:
            self.move(gradients(self.layers, rows, targets, self.loss), len(rows))
            self.steps += 1

    def move(self, slopes: list[NDArray], batch_size: int) -> None:
        raise NotImplementedError


class Momentum(Descent):
    """Each step has its own pace, and decays the values."""

    def __init__(self, layers: list[Linear], paces: list[float], *, momentum: float, decay: float) -> None:
        super().__init__(layers, logistic)
        self.paces, self.momentum, self.decay = paces, momentum, decay

    def move(self, slopes: list[NDArray], batch_size: int) -> None:
        pace = self.paces[self.steps]
        for value, velocity, slope in zip(self.values, self.velocities, slopes, strict=True):
            velocity *= self.momentum
            velocity += slope
            value *= 1 - pace * self.decay / max(1 - self.momentum, 0.01)
            value -= pace * velocity


class Adam(Descent):
    """Kingma and Ba's method, with their constants. A batch's loss gains `penalty` times half the squared weights."""

    MOMENTUM, SQUARES_MOMENTUM, LEAST_ROOT = 0.9, 0.999, 1e-8

    def __init__(self, layers: list[Linear], loss: Loss, *, rate: float, penalty: float) -> None:
        super().__init__(layers, loss)
        self.rate, self.penalty = rate, penalty
        self.squares = [np.zeros_like(value) for value in self.values]

    def move(self, slopes: list[NDArray], batch_size: int) -> None:
        step = self.steps + 1
        pace = self.rate * (1 - self.SQUARES_MOMENTUM**step) ** 0.5 / (1 - self.MOMENTUM**step)
        for value, velocity, square, slope in zip(self.values, self.velocities, self.squares, slopes, strict=True):
            if value.ndim == 2:
                slope += self.penalty / batch_size * value
            velocity += (1 - self.MOMENTUM) * (slope - velocity)
            square += (1 - self.SQUARES_MOMENTUM) * (slope * slope - square)
            value -= pace * velocity / (np.sqrt(square) + self.LEAST_ROOT)


def gradients(layers: list[Linear], rows: NDArray, targets: NDArray, loss: Loss = logistic) -> list[NDArray]:
    """The mean loss's gradient in each layer's weights and then its offsets, first layer first."""
    inputs = [rows]
    for layer in layers[:-1]:
        inputs.append(np.maximum(layer(inputs[-1]), 0))
    error, slopes = loss(layers[-1](inputs[-1]), targets)[1], []
    error /= len(rows)
    for layer, values in zip(layers[::-1], inputs[::-1], strict=True):
        slopes += [error.sum(axis=0), values.T @ error]
        if values is not rows:
            error = (error @ layer.weights.T) * (values > 0)
    return slopes[::-1]
