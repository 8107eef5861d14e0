"""Turn a large, changing image collection into something you can search, group and label.

    imshard.index("photos/", store="store/")
    imshard.open("store/").search("query.jpg", k=10)

Names load on first use, so importing the package costs nothing.
"""

import lazy_loader

from imshard.system.environment import disable_telemetry

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"

disable_telemetry()
