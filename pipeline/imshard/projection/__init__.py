"""From every descriptor's features to one unit vector an image. Applying a projection imports NumPy alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imshard.projection.model import Projection

if TYPE_CHECKING:
    from imshard.projection.fit import fit_projection
    from imshard.projection.sample import choose_sample, sample_size
    from imshard.projection.scaling import Block

__all__ = ["Block", "Projection", "choose_sample", "fit_projection", "sample_size"]

_MODULES = {"Block": "scaling", "choose_sample": "sample", "fit_projection": "fit", "sample_size": "sample"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
