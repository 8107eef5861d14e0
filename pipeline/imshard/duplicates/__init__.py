"""Finding copies: choose suspects, align and compare them, group them, and say which one to keep."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
