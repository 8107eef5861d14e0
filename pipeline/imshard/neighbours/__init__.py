"""The vector index: nearest neighbours among unit-length rows. It knows nothing of stores, Dask or images."""

from imshard.neighbours.codec import Codec
from imshard.neighbours.index import VectorIndex
from imshard.neighbours.selection import Selection

__all__ = ["Codec", "Selection", "VectorIndex"]
