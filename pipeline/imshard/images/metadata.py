"""Rescue a picture whose metadata, and not its pixels, stops the decoder."""

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PADDING = bytes(16)
_JPEG_START_OF_SCAN = 0xDA
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xEE}  # Adobe's segment says how colours are coded.


def without_metadata(content: bytes) -> bytes | None:
    """A JPEG or PNG with only what its pixels need, or None if there is nothing to change."""
    if content.startswith(_PNG_SIGNATURE):
        bare = _bare_png(content)
    elif content.startswith(b"\xff\xd8"):
        bare = _bare_jpeg(content)
    else:
        return None
    return bare if bare != content else None


def _bare_png(content: bytes) -> bytes:
    kept, start = [_PNG_SIGNATURE], len(_PNG_SIGNATURE)
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        if content[start + 4 : start + 8] in _PNG_PIXEL_CHUNKS:
            kept.append(content[start:end])
        start = end
    return b"".join(kept)


def _bare_jpeg(content: bytes) -> bytes:
    kept, start = [content[:2]], 2
    while start + 4 <= len(content) and content[start] == 0xFF and content[start + 1] != _JPEG_START_OF_SCAN:
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if content[start + 1] not in _JPEG_METADATA:
            kept.append(content[start:end])
        start = end
    # The decoder reads a little ahead, so a whole picture that only lacks its end marker needs padding.
    padding = b"" if content.endswith((b"\xff\xd9", _PADDING)) else _PADDING
    return b"".join([*kept, content[start:], padding])
