"""Finding images: by a picture, by feedback, by a region or by filters; and measuring how well that works."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
