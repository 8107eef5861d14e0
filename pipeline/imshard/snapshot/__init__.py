"""Reading one snapshot: its columns, index and pictures. Nothing here starts Dask or Prefect."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
