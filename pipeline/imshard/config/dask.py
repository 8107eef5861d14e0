"""Settings for reaching or starting a Dask cluster."""

from pydantic import Field, PositiveFloat, PositiveInt

from imshard.config.section import Options, Section


class ClusterAccess(Section):
    connect_seconds: PositiveFloat = 20
    wait_seconds: PositiveFloat = 600
    """How long a run may be left with no worker, at its start or later."""
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    cluster: str | None = None
    """The dotted name of a Dask cluster class, which is made with `options` and closed when the run ends."""
    options: Options = Field(default_factory=dict)
    minimum: PositiveInt = 1
    maximum: PositiveInt | None = None
    """If given, that cluster adapts between `minimum` and this many workers."""
