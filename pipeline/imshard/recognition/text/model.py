"""What the reader knows about characters, as plain arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from imshard.recognition.text.perceptron import Layers, network_of

FRAGMENT, SPECK = 0, 1
"""The classes before the characters: part of a character or parts of several, and ink that is none."""
NOT_CHARACTERS = ("", " ")


@dataclass(frozen=True)
class TextModel:
    names: NDArray[np.str_]
    """(classes,) the text of each class."""
    layers: Layers
    transitions: NDArray[np.float32]
    """(classes, classes) log odds of one class after another. SPECK stands for the edge of a word."""
    bearings: NDArray[np.float32]
    """(classes, 2) the usual room before and after each character, in a strip's pixels."""

    def log_probabilities(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """(n, classes) for n described segments."""
        scores = network_of(self.layers)(features)
        scores -= scores.max(axis=1, keepdims=True)
        return np.asarray(scores - np.log(np.exp(np.maximum(scores, -50)).sum(axis=1, keepdims=True)))

    def to_arrays(self) -> dict[str, Any]:
        layers = {f"layer{number}": layer for number, layer in enumerate(self.layers)}
        return {"names": self.names, "transitions": self.transitions, "bearings": self.bearings} | layers

    @classmethod
    def from_arrays(cls, arrays: Any) -> Self:
        layers = [arrays[name] for name in sorted(arrays) if name.startswith("layer")]
        return cls(arrays["names"], layers, arrays["transitions"], arrays["bearings"])
