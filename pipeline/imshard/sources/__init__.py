"""Listing what folders, buckets, lists and containers hold, and reading its bytes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
