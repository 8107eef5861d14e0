"""The interface of every descriptor: pixels in, one row of features an image out."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from imshard.images.decode import Picture


class View(NamedTuple):
    """The pixels that a descriptor asks for: a square of `side` pixels, in RGB or in grey.

    `stretch` ignores the aspect ratio, `crop` keeps the central square, and `pad` keeps the whole
    picture and fills the margin with the median colour of its border.
    """

    side: int
    colour: bool = True
    fit: Literal["stretch", "crop", "pad"] = "stretch"


class Descriptor(BaseModel):
    """A frozen record of options, with the function that they configure.

    Fields are the keys under `descriptors.NAME` in config.yaml. Every field but `weight` is part of
    the identity of the stored features, as is `version`: raise it whenever the output changes.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    version: ClassVar[int] = 1
    dtype: ClassVar[str] = "float16"
    """How features are stored."""
    metric: ClassVar[str] = "euclidean"
    """Only Euclidean features go into the projection."""
    standardise: ClassVar[bool] = False
    """Whether columns have different units, so that the projection should give each the same variance."""
    batch: ClassVar[int] = 16
    """Images in a call of `describe`, at most."""
    locations: ClassVar[tuple[str, ...]] = ()
    """Fields that only say where files are. They are no part of the identity; the files' hashes are."""

    weight: float = Field(default=1.0, gt=0)
    """This descriptor's share of the distance between two images, relative to the others."""

    @property
    @abstractmethod
    def view(self) -> View:
        """The pixels that `describe` takes."""

    @abstractmethod
    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """Map (n, side, side, 3) RGB or (n, side, side) grey pixels to finite (n, width) float32 features.

        A row depends on its own image alone, never on the rest of the batch.
        """

    def prepare(self, picture: "Picture") -> NDArray[Any]:
        """One image's input to `describe`, always of one shape. Raise ImageError if the picture is of no use."""
        return picture.view(*self.view)

    def blank(self) -> NDArray[Any]:
        """An input like those that `prepare` gives, on which the descriptor is tried before any file is."""
        side, colour, _ = self.view
        return np.zeros((side, side, 3)[: 2 + colour], np.uint8)

    def pinned(self) -> Self:
        """Fetch and check whatever files the descriptor needs, and return it with their hashes filled in.

        Called before a run starts. The store keeps the pinned options, and `describe` refuses other files.
        """
        return self
