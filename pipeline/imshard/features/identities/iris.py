"""What the iris descriptors share: one segmentation a picture, and the layout of a binary code."""

from abc import abstractmethod
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from imshard.features.base import Descriptor, View
from imshard.features.identities.boundaries import Floats
from imshard.features.identities.unwrapping import ANGLES, RINGS, unwrap
from imshard.images.decode import Picture

BANDS, PLANES = 8, 4
_SIDE = 720
_UNWRAPPED: WeakKeyDictionary[Picture, Floats] = WeakKeyDictionary()
_LEAST_SEEN = 0.75
"""A bit counts if this share of the cells around it is iris, since the filters reach into them."""


class IrisDescriptor(Descriptor):
    """`describe` takes (n, 2, RINGS, ANGLES) unwrapped irises."""

    view: ClassVar[View] = View(_SIDE, colour=False, fit="pad")

    def prepare(self, picture: Picture) -> Floats:
        if picture not in _UNWRAPPED:
            pixels = picture.pixels(_SIDE)
            # Melanin absorbs red light least, so that channel is the nearest to near infrared.
            _UNWRAPPED[picture] = unwrap(np.ascontiguousarray(pixels[..., 0]) if pixels.ndim == 3 else pixels)
        return _UNWRAPPED[picture]

    def blank(self) -> Floats:
        return np.zeros((2, RINGS, ANGLES), np.float32)


class IrisCode(IrisDescriptor):
    """A row is PLANES planes of bits and then their mask, each of ANGLES bytes. A byte holds one angle's BANDS bits.

    Turning the eye therefore rolls each plane by whole bytes.
    """

    dtype = "uint8"
    metric = "hamming"

    def describe(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        rows = []
        for texture, share in pixels:
            seen = band_means(share)
            seen = np.mean([np.roll(seen, shift, axis=1) for shift in range(-2, 3)], axis=0)
            bits = np.concatenate([self.planes(texture) > 0, [seen > _LEAST_SEEN]])
            rows.append(np.packbits(bits, axis=1).ravel())
        return np.stack(rows)

    @abstractmethod
    def planes(self, texture: Floats) -> NDArray[np.floating]:
        """Map (RINGS, ANGLES) texture to (PLANES, BANDS, ANGLES) values, whose signs are the code."""


def band_means(rings: Floats) -> Floats:
    """(RINGS, ANGLES) to (BANDS, ANGLES)."""
    return np.asarray(rings.reshape(BANDS, -1, ANGLES).mean(axis=1))


def radial_windows(count: int, spread: float) -> NDArray[np.float64]:
    """(count, RINGS) evenly spaced Gaussian windows, whose deviation is `spread` times their spacing."""
    distances = (np.arange(RINGS) + 0.5) * count / RINGS - (np.arange(count)[:, None] + 0.5)
    return np.exp(-0.5 * (distances / spread) ** 2)


def angular_gains(cycles: float, spread: float) -> NDArray[np.float64]:
    """The (ANGLES,) spectrum of a complex Gabor wavelet of `cycles` a turn, with no response to even brightness."""
    frequencies = np.fft.fftfreq(ANGLES, 1 / ANGLES)
    return np.exp(-0.5 * ((frequencies / cycles - 1) / spread) ** 2) * (frequencies > 0)
