"""The vector index: nearest neighbours among unit-length rows. It knows nothing of stores, Dask or images."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
