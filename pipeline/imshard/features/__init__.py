"""Descriptors by name. Other packages add theirs under the entry-point group `imshard.descriptors`."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from imshard.config.checking import build_record, nearest
from imshard.errors import UsageError
from imshard.features.base import Descriptor, View
from imshard.features.classical import CLASSICAL
from imshard.features.identities import IDENTITIES
from imshard.features.neural import NEURAL
from imshard.store.records import fingerprint

__all__ = ["Descriptor", "View", "create_descriptor", "descriptor_names", "features_key"]

DECODER_VERSION = 1
"""Raise it when the decoder's pixels change, so that stored features are made again."""

_BUILT_IN = NEURAL | CLASSICAL | IDENTITIES | {"size": "imshard.features.size:Size"}


def _registered() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group="imshard.descriptors")} | _BUILT_IN


def descriptor_names() -> list[str]:
    """The name of every descriptor that is installed."""
    return sorted(_registered())


def create_descriptor(name: str, options: Mapping[str, Any] | None = None) -> Descriptor:
    """Make the descriptor called `name`, importing only its own module."""
    target = _BUILT_IN.get(name) or _registered().get(name)
    if target is None:
        raise UsageError(f"Unknown descriptor '{name}'. {nearest(name, descriptor_names())}")
    kind: type[Descriptor] = resolve_name(target)
    return build_record(kind, options or {}, prefix=f"descriptors.{name}.")


def features_key(name: str, descriptor: Descriptor) -> str:
    """Names a pinned descriptor's features by all that decides them, so that different ones are never mixed."""
    identity = descriptor.model_dump(mode="json", exclude={"weight", *descriptor.locations})
    return f"{name}-{fingerprint(identity, descriptor.version, DECODER_VERSION)}"
