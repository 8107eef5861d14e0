"""Turn a large, changing image collection into something you can search, group and label."""

from imshard.environment import disable_telemetry

disable_telemetry()
