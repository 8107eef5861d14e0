"""Turn any Pillow mode into the 8-bit grey or RGB that a viewer would show."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageStat

_NOMINAL_RANGES = (1.0, 255.0, 65535.0)
_LIGHT = 220


def to_display(image: Image.Image, *, reduce_by: int = 1) -> Image.Image:
    """Return an opaque image in mode L or RGB, with each side divided by `reduce_by`."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    elif image.has_transparency_data:
        image = image.convert("RGBA") if image.mode != "RGBA" else image
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if reduce_by > 1:
        image = image.reduce(reduce_by)
    if image.mode == "RGBA":
        return _flattened(image)
    if image.mode == "CMYK":
        inks = _ink_transform(profile) if profile else None
        return inks.apply(image) if inks else image.convert("RGB")
    return image


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale by the nominal range that the values fill; stretch a scan that fills none, as 12-bit data does."""
    values = np.array(image, dtype=np.float32)
    finite = np.isfinite(values)
    if not finite.all():
        values[~finite] = values[finite].min() if finite.any() else 0
    low, high = float(values.min()), float(values.max())
    ranges = _NOMINAL_RANGES[-1:] if image.mode.startswith("I;16") else _NOMINAL_RANGES
    nominal = next((top for top in ranges if low >= 0 and high <= top), None)
    if nominal and (high > nominal / 4 or low == high):
        low, high = 0.0, nominal
    scale = 255 / ((high - low) or 1)
    values *= scale
    values += 0.5 - low * scale
    return Image.fromarray(np.clip(values, 0, 255, out=values).astype(np.uint8))


def _flattened(image: Image.Image) -> Image.Image:
    """Lay the picture on white, or on black where it is so light that it would vanish."""
    alpha = image.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return image.convert("RGB")
    visible = ImageStat.Stat(image.convert("L"), alpha)
    light = visible.count[0] > 0 and visible.mean[0] > _LIGHT and visible.stddev[0] < 30
    canvas = Image.new("RGB", image.size, "black" if light else "white")
    canvas.paste(image, mask=alpha)
    return canvas


@lru_cache(maxsize=8)
def _ink_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB")
    except ImageCms.PyCMSError:  # A damaged profile is metadata, and no reason to refuse the picture.
        return None
