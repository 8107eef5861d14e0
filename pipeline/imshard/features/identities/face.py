"""Cropped faces under normalised lighting. Their principal axes are eigenfaces."""

from abc import abstractmethod
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from imshard.features.base import Descriptor, View
from imshard.features.identities.boundaries import Floats, log_tones

_SIDE = 64
_DIRECTIONS = np.exp(2j * np.pi * np.arange(8) / 8)


class FaceDescriptor(Descriptor):
    """A store that has one of these holds identities, so its projection is fitted with a threshold for matching."""

    view: ClassVar[View] = View(_SIDE, colour=False)

    def describe(self, pixels: NDArray[np.uint8]) -> Floats:
        return np.stack([self.measure(normalise_lighting(face)).ravel() for face in pixels])

    @abstractmethod
    def measure(self, face: Floats) -> Floats:
        """The features of one normalised face."""


class FaceTones(FaceDescriptor):
    """The face itself at 24 x 24, in -1..1."""

    def measure(self, face: Floats) -> Floats:
        return _reduced(face, 24)


class FaceEdges(FaceDescriptor):
    """The strength of slopes in 8 directions over 6 x 6 soft cells, at unit length. It bears a turn of the head."""

    def measure(self, face: Floats) -> Floats:
        down, right = np.gradient(_blurred(face, 0.8))
        slopes = [np.maximum(right * float(way.real) + down * float(way.imag), 0) for way in _DIRECTIONS]
        cells = np.stack([_reduced(_blurred(slope**2, 4), 6) for slope in slopes]) ** 0.25
        return np.asarray(cells / max(float(np.linalg.norm(cells)), 1e-6), np.float32)


def normalise_lighting(face: NDArray[np.uint8]) -> Floats:
    """Divide out exposure and smooth shading, set the contrast, and soften highlights, after Tan and Triggs (2010)."""
    tones = log_tones(face)
    detail = tones - _blurred(tones, _SIDE / 4)
    return np.asarray(np.tanh(detail / (2 * max(float(detail.std()), 0.01))))


def _blurred(image: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REFLECT))


def _reduced(image: Floats, side: int) -> Floats:
    return np.asarray(cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA))
