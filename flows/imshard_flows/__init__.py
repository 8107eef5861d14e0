"""imshard's Prefect flows and its command line. Flows load on first use, since importing Prefect takes a second."""

from typing import TYPE_CHECKING

from imshard.lazy import on_first_use  # Importing imshard also turns off the telemetry of Prefect.

if TYPE_CHECKING:
    from imshard_flows.indexing import index_flow
    from imshard_flows.maintenance import maintenance_flow
    from imshard_flows.training import train_flow

__all__ = ["index_flow", "maintenance_flow", "train_flow"]

__getattr__ = on_first_use(
    __name__, {"index_flow": "indexing", "maintenance_flow": "maintenance", "train_flow": "training"}
)
