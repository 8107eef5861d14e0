from . import cells as cells, codec as codec, exact as exact, index as index
from .codec import Codec as Codec
from .index import VectorIndex as VectorIndex
from .selection import Selection as Selection
