"""What is learned once from a sample and then applied to every shard."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray


class Codec:
    @staticmethod
    def sample_size(total: int) -> int:
        return min(total, 65_536)

    @classmethod
    def train(cls, sample: NDArray, total: int, *, seed: int = 0) -> "Codec":
        return cls()

    def encode(self, vectors: NDArray) -> dict[str, NDArray]:
        return {"lists": np.zeros(len(vectors), np.uint16)}

    def arrays(self) -> dict[str, NDArray]:
        return {"centroids": np.zeros((1, 1), np.float32)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> "Codec":
        return cls()
