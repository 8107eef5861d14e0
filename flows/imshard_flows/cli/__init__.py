"""The command line. Commands reach the library through the edges of its packages, so that `--help` loads none of it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
