"""Turn a large, changing image collection into something you can search, group and label.

    imshard.index("photos/", store="store/")
    imshard.open("store/").search("query.jpg", k=10)

Names load on first use, so importing the package costs nothing.
"""

from typing import TYPE_CHECKING

from imshard.environment import disable_telemetry
from imshard.errors import ImshardError
from imshard.lazy import on_first_use

if TYPE_CHECKING:
    from imshard.api import check, gc, open, rollback
    from imshard.collection import Collection
    from imshard.demonstration import demo
    from imshard.run import index, train
    from imshard.text import read
    from imshard.views.notebook import show

__all__ = ["Collection", "ImshardError", "check", "demo", "gc", "index", "open", "read", "rollback", "show", "train"]
__version__ = "0.1.0"

_MODULES = {"Collection": "collection", "demo": "demonstration", "read": "text", "show": "views.notebook"}
_MODULES |= dict.fromkeys(("index", "train"), "run") | dict.fromkeys(("open", "check", "rollback", "gc"), "api")
__getattr__ = on_first_use(__name__, _MODULES)

disable_telemetry()
