"""The vector index: nearest neighbours among unit-length rows. It knows nothing of stores, Dask or images."""

from typing import TYPE_CHECKING

from imshard.lazy import on_first_use

if TYPE_CHECKING:
    from imshard.neighbours.codec import Codec
    from imshard.neighbours.index import VectorIndex
    from imshard.neighbours.selection import Selection

__all__ = ["Codec", "Selection", "VectorIndex"]
__getattr__ = on_first_use(__name__, {"Codec": "codec", "Selection": "selection", "VectorIndex": "index"})
