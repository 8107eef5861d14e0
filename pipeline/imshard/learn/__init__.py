"""Estimators with scikit-learn's contract, over NumPy, Dask or Zarr arrays that need not fit in memory."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
