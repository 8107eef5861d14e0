"""Look at a collection: an offline report, a local web page, and thumbnails in a notebook."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
