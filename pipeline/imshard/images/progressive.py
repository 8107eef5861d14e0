"""Cut a progressive JPEG down to what an eighth of its size needs.

At that scale each block of 8 x 8 pixels is its mean, the DC coefficient. A progressive file keeps those in scans of
their own, yet the decoder would still unpack all the others, which are most of the file and nine tenths of the time.
"""

import re

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_QUANTISERS, _SCAN, _END = 0xDB, 0xDA, 0xD9


def block_means_only(content: bytes) -> bytes | None:
    """The file without its AC scans, or None if it does not reach its end marker."""
    kept, position = [content[:2]], 2
    while marker := _MARKER.search(content, position):
        start, kind = marker.start(), content[marker.start() + 1]
        if kind == _END:
            return b"".join([*kept, marker[0]])
        position = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if kind == _QUANTISERS:
            kept.append(_without_smoothing(content[start:position]))
        elif kind != _SCAN:
            kept.append(content[start:position])
        elif following := _MARKER.search(content, position):
            if content[position - 3] == 0:  # The first coefficient that the scan holds.
                kept.append(content[start : following.start()])
            position = following.start()
    return None


def _without_smoothing(segment: bytes) -> bytes:
    """libjpeg blurs a picture whose AC scans are missing, unless one of their quantisers is zero."""
    tables, start = bytearray(segment), 4
    while start < len(tables):
        width = 2 if tables[start] >> 4 else 1
        tables[start + 1 + width : start + 1 + 2 * width] = bytes(width)
        start += 1 + 64 * width
    return bytes(tables)
