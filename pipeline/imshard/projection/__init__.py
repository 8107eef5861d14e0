"""From every descriptor's features to one unit vector an image. Applying a projection imports NumPy alone."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
