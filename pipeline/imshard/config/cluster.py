"""Settings for reaching or starting a Dask cluster."""

from imshard.config.section import Section


class ClusterAccess(Section):
    connect_seconds: float = 20
