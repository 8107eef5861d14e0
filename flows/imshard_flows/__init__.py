"""imshard's Prefect flows and its command line. Flows load on first use, since importing Prefect takes a second."""

import lazy_loader

import imshard  # noqa: F401  Turns off the telemetry of Prefect, which reads that at import.

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
