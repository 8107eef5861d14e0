"""Decide whether two images show one identity, and measure how often that decision is wrong."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
