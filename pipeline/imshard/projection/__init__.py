"""From every descriptor's features to one unit vector an image. Applying a projection imports NumPy alone."""

from typing import TYPE_CHECKING

from imshard.lazy import on_first_use
from imshard.projection.model import Projection

if TYPE_CHECKING:
    from imshard.projection.fit import fit_projection
    from imshard.projection.sample import choose_sample, sample_size
    from imshard.projection.scaling import ColumnGroup

__all__ = ["ColumnGroup", "Projection", "choose_sample", "fit_projection", "sample_size"]

_MODULES = {"ColumnGroup": "scaling", "choose_sample": "sample", "fit_projection": "fit", "sample_size": "sample"}
__getattr__ = on_first_use(__name__, _MODULES)
