from .layers import parse_assignments as parse_assignments, read_layers as read_layers, resolve as resolve
from .settings import (
    BuildSettings as BuildSettings,
    ClusterSettings as ClusterSettings,
    Config as Config,
    Limits as Limits,
    Options as Options,
    ProjectionSettings as ProjectionSettings,
)
