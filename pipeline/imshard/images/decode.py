"""The one decoder, for indexing, queries and thumbnails: a file's bytes in, upright 8-bit pixels out."""

import io
from contextlib import suppress
from functools import cache, partial
from typing import Literal

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from imshard.errors import ImageError
from imshard.images.lossless import unpacked
from imshard.images.metadata import without_metadata
from imshard.images.previews import heif_preview, tiff_overview
from imshard.images.progressive import block_means_only
from imshard.images.tones import to_display

Pixels = NDArray[np.uint8]

MAX_PIXELS = 300_000_000
WORKING_SIDE = 224
"""Views up to this size share one decode, so that no descriptor's pixels depend on which others are in use."""
THUMBNAIL_SIDE = 96

# Pillow knows more formats, but some of those run outside programs on a file's contents.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "DIB", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "ICO", "PSD", "QOI", "TGA")
_PREVIEWS = {"heif": heif_preview, "tiff": tiff_overview}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Picture:
    """One image, decoded at the smallest scale that serves each view asked of it.

    `width` and `height` are those of the upright picture at full size. Animations and documents give
    their first frame. Anything that cannot be decoded raises ImageError. `pixel_key` is a hash of the picture that
    no edit of its metadata changes.
    """

    def __init__(self, content: bytes | Image.Image, *, max_pixels: int = MAX_PIXELS) -> None:
        self._content = content
        self._max_pixels = max_pixels
        self._decoded: dict[int, Pixels] = {}
        self._views: dict[tuple[int, bool, str], Pixels] = {}
        self.width = self.height = self.pixel_key = 0
        self.format = ""
        self.pixels()

    def pixels(self, side: int = WORKING_SIDE) -> Pixels:
        """(height, width, 3) RGB or (height, width) grey pixels, reduced while both sides stay at least `side`."""
        side = max(side, WORKING_SIDE)
        if side not in self._decoded:
            whole = [pixels for pixels in self._decoded.values() if pixels.shape[:2] == (self.height, self.width)]
            self._decoded[side] = whole[0] if whole else self._decode(side)
        return self._decoded[side]

    def view(self, side: int, colour: bool = True, fit: Literal["stretch", "crop", "pad"] = "stretch") -> Pixels:
        """A (side, side, 3) RGB or (side, side) grey square; the arguments are a descriptor's `View`."""
        key = (side, colour, fit)
        if key not in self._views:
            pixels = self.pixels(side)
            if not colour and pixels.ndim == 3:  # One channel is a third of the work to resize.
                pixels = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
            square = _square(pixels, side, fit)
            if colour and square.ndim == 2:
                square = np.asarray(cv2.cvtColor(square, cv2.COLOR_GRAY2RGB))
            self._views[key] = square
        return self._views[key]

    def thumbnail(self) -> bytes:
        """A JPEG of at most THUMBNAIL_SIDE pixels a side."""
        pixels = self.pixels()
        small = shrink_to(pixels, THUMBNAIL_SIDE)
        if small.ndim == 3:
            small = np.asarray(cv2.cvtColor(small, cv2.COLOR_RGB2BGR))
        return cv2.imencode(".jpg", small, (cv2.IMWRITE_JPEG_QUALITY, 65, cv2.IMWRITE_JPEG_OPTIMIZE, 1))[1].tobytes()

    def _decode(self, side: int) -> Pixels:
        try:
            return self._read(side)
        except ImageError:
            raise
        except Image.DecompressionBombError:
            raise self._too_large("the picture") from None
        except MemoryError:
            raise
        except Exception as error:  # Pillow's plug-ins report a bad file with a dozen exception types.
            bare = without_metadata(self._content) if isinstance(self._content, bytes) else None
            if bare is None:
                raise ImageError(_explain(error, self._content)) from error
        self._content = bare
        return self._decode(side)

    def _read(self, side: int) -> Pixels:
        image = opened = _open(self._content, self._max_pixels) if isinstance(self._content, bytes) else self._content
        width, height = image.size
        if width * height > self._max_pixels:
            raise self._too_large(f"{width} x {height}")
        self.format = (image.format or "").lower().replace("mpo", "jpeg")
        if isinstance(self._content, bytes):  # A caller's own image is never changed.
            image = self._cheapest(image, self._content, side)
        was_wide = image.width > image.height
        image.load()
        if was_wide != (image.width > image.height):  # Pillow turns a TIFF upright itself.
            width, height = height, width
        orientation = _orientation(image)
        image = to_display(image, reduce_by=max(1, min(image.size) // (2 * side)))
        self.width, self.height = (height, width) if orientation in (5, 6, 7, 8) else (width, height)
        unturned = np.asarray(image)
        pixels = np.asarray(image.transpose(_UPRIGHT[orientation])) if orientation in _UPRIGHT else unturned
        if not self.pixel_key and isinstance(self._content, bytes):
            # Files that share only their first frame are different pictures. A JPEG's other frames are previews.
            shown = unturned.data if self.format == "jpeg" or _is_still(opened) else self._content
            self.pixel_key = xxhash.xxh3_64_intdigest(shown, seed=width << 32 | height) >> 1
        return pixels

    def _cheapest(self, image: Image.Image, content: bytes, side: int) -> Image.Image:
        """The way to this picture that costs least and keeps both its sides at least `side`."""
        opener = partial(_open, max_pixels=self._max_pixels)
        if self.format == "jpeg":
            at_an_eighth = image.info.get("progressive") and min(image.size) >= 8 * side
            image = opener(means) if at_an_eighth and (means := block_means_only(content)) else image
            image.draft(None, (side, side))
        elif self.format in _PREVIEWS:
            with suppress(Exception):  # Whatever is wrong with a preview, the picture itself may be whole.
                preview = _PREVIEWS[self.format](image, content, side, opener)
                if preview is not image:
                    preview.load()
                    return preview
        return unpacked(image, content)

    def _too_large(self, what: str) -> ImageError:
        return ImageError(f"{what} is past the limit of {self._max_pixels:,} pixels (limits.max_pixels)", "too_large")


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    """Resample without aliasing. Exact halving and bilinear steps are several times faster than an area filter."""
    while pixels.shape[0] >= 2 * height and pixels.shape[1] >= 2 * width:
        rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
        even = pixels[: 2 * rows, : 2 * columns]
        pixels = np.asarray(cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA))
    steep = pixels.shape[0] > 2.5 * height or pixels.shape[1] > 2.5 * width
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if steep else cv2.INTER_LINEAR))


def shrink_to(pixels: Pixels, side: int) -> Pixels:
    """Reduce until the longer side is at most `side`, keeping the aspect ratio."""
    return _longer_side(pixels, side) if max(pixels.shape[:2]) > side else pixels


def _longer_side(pixels: Pixels, side: int) -> Pixels:
    height, width = pixels.shape[:2]
    scale = side / max(height, width)
    return resize(pixels, max(1, round(width * scale)), max(1, round(height * scale)))


def _square(pixels: Pixels, side: int, fit: str) -> Pixels:
    if fit == "pad":
        inner = _longer_side(pixels, side)
        border = np.sort(np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]]), axis=0, kind="stable")
        fill = border[len(border) // 2]
        (top, odd_row), (left, odd_column) = (divmod(side - length, 2) for length in inner.shape[:2])
        margins = (top, top + odd_row, left, left + odd_column)
        return np.asarray(cv2.copyMakeBorder(inner, *margins, cv2.BORDER_CONSTANT, value=fill.tolist()))
    if fit == "crop":
        short = min(pixels.shape[:2])
        top, left = (pixels.shape[0] - short) // 2, (pixels.shape[1] - short) // 2
        pixels = pixels[top : top + short, left : left + short]
    return resize(pixels, side, side)


def _open(content: bytes, max_pixels: int) -> Image.Image:
    # Pillow's own limit is process-wide and below real panoramas. It is raised to ours, never removed.
    if Image.MAX_IMAGE_PIXELS is not None and max_pixels > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels
    if content[4:8] == b"ftyp" and b"avi" not in content[8:32]:
        _register_heif()
        return Image.open(io.BytesIO(content), formats=("HEIF",))
    return Image.open(io.BytesIO(content), formats=_FORMATS)


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener(decode_threads=1)


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a photograph whose EXIF block is damaged.
        return 1


def _is_still(image: Image.Image) -> bool:
    try:
        return not getattr(image, "is_animated", False)
    except Exception:  # A damaged second frame does not spoil the first.
        return False


def _explain(error: Exception, content: bytes | Image.Image) -> str:
    if isinstance(content, bytes) and isinstance(error, UnidentifiedImageError):
        if not content:
            return "the file is empty"
        if content[:256].lstrip().startswith(b"<"):
            return "not a picture: the file holds HTML or XML"
        return "not a picture in a supported format, or its header is damaged"
    return f"cannot be decoded: {error}"
