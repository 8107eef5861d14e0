"""imshard's Prefect flows and its command line. Flows load on first use, since importing Prefect takes a second."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imshard.environment import disable_telemetry

if TYPE_CHECKING:
    from imshard_flows.indexing import index_flow
    from imshard_flows.maintenance import maintenance_flow
    from imshard_flows.training import train_flow

__all__ = ["index_flow", "maintenance_flow", "train_flow"]

_MODULES = {"index_flow": "indexing", "maintenance_flow": "maintenance", "train_flow": "training"}

disable_telemetry()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
