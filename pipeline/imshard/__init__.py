"""Turn a large, changing image collection into something you can search, group and label.

    imshard.index("photos/", store="store/")
    imshard.open("store/").search("query.jpg", k=10)

Names load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imshard.environment import disable_telemetry
from imshard.errors import ImshardError

if TYPE_CHECKING:
    from imshard.api import check, gc, open, rollback
    from imshard.collection import Collection
    from imshard.demonstration import demo
    from imshard.run import index, train
    from imshard.text import read
    from imshard.views.notebook import show

__all__ = ["Collection", "ImshardError", "check", "demo", "gc", "index", "open", "read", "rollback", "show", "train"]
__version__ = "0.1.0"

_MODULES = {
    "Collection": "collection",
    "demo": "demonstration",
    "index": "run",
    "read": "text",
    "show": "views.notebook",
    "train": "run",
}

disable_telemetry()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)
