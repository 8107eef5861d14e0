"""Where work runs: Dask workers, and the child processes that keep bad files away from them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
