"""Plain PNG and Deflate TIFF through libraries that give Pillow's very pixels in two thirds of the time, or less."""

from PIL import Image

_LEAST_PIXELS = 1 << 17
"""Below this, loading another library costs more than it saves."""
_MODES = ("L", "RGB", "RGBA")
_PNG_DEPTH, _PNG_INTERLACED = 24, 28
_PLAIN_TIFF = {259: (8, 32946), 262: (1, 2), 266: (None, 1), 274: (None, 1), 284: (None, 1), 338: (None,)}
"""Deflate; black is zero, or RGB; the usual bit order; upright; channels side by side; no extra ones."""
_BITS, _SAMPLE_FORMAT = 258, 339


def unpacked(image: Image.Image, content: bytes) -> Image.Image:
    """The pixels and metadata of `image`, which was opened from `content`; or `image` itself, for Pillow to load."""
    is_plain = {"PNG": _is_plain_png, "TIFF": _is_plain_tiff}.get(image.format or "")
    if image.mode not in _MODES or image.width * image.height < _LEAST_PIXELS or not is_plain:
        return image
    if not is_plain(image, content):
        return image
    import imagecodecs

    try:
        pixels = imagecodecs.spng_decode(content) if image.format == "PNG" else imagecodecs.tiff_decode(content)
    except (RuntimeError, ValueError):  # Pillow forgives more, and says better what is wrong.
        return image
    loaded = Image.fromarray(pixels)
    loaded.info = image.info
    return loaded


def _is_plain_png(image: Image.Image, content: bytes) -> bool:
    """An orientation may also follow the pixels, where only Pillow's own loading would find it."""
    late = content[content.rfind(b"IDAT") :]
    is_turned = any(kind in late for kind in (b"eXIf", b"type exif", b"adobe.xmp"))
    special = "transparency" in image.info or getattr(image, "is_animated", False) or is_turned
    return content[_PNG_DEPTH] == 8 and not content[_PNG_INTERLACED] and not special


def _is_plain_tiff(image: Image.Image, _content: bytes) -> bool:
    tags = getattr(image, "tag_v2", {})
    is_bytes = set(tags.get(_BITS, ())) == {8} and set(tags.get(_SAMPLE_FORMAT, (1,))) == {1}
    return is_bytes and not image.tell() and all(tags.get(tag) in values for tag, values in _PLAIN_TIFF.items())
