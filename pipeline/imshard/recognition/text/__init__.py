"""Reading printed text: a page is cut into lines, and each line into the likeliest characters."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
