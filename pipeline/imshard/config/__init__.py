"""Settings: their types and defaults, and how flags, variables, a file and the store are laid over each other."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
