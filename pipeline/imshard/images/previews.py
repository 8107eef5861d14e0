"""The smaller copies that some files carry beside their picture, which cost a hundredth as much to decode."""

from collections.abc import Callable, Iterator

from PIL import ExifTags, Image

_SUBFILE_TYPE, _REDUCED = 254, 1
_MOST_LEVELS = 16


def heif_preview(image: Image.Image, content: bytes, side: int, opener: Callable[[bytes], Image.Image]) -> Image.Image:
    """The thumbnail of a HEIF file of one picture, as phones write, if it will do; or else `image`.

    The decoder offers only pictures that are no thumbnail, so it is shown the file without the box that says so.
    """
    end = _metadata_end(content)
    if getattr(image, "n_frames", 1) > 1 or max(image.info.get("thumbnails") or [0]) < side or not end:
        return image
    bared = opener(content[:end].replace(b"thmb", b"skip") + content[end:])
    return _smallest(bared, list(_frames(bared, lambda _: True)), image, side) or image


def tiff_overview(image: Image.Image, content: bytes, side: int, opener: Callable[[bytes], Image.Image]) -> Image.Image:
    """The least level of a pyramid that will do, as in scans of slides and maps; or else `image`."""
    if not getattr(image, "is_animated", False):
        return image
    pages, turn = opener(content), image.getexif().get(ExifTags.Base.Orientation)

    def is_level(page: Image.Image) -> bool:
        tags = page.getexif()
        return (not page.tell() or tags.get(_SUBFILE_TYPE) == _REDUCED) and tags.get(ExifTags.Base.Orientation) == turn

    return _smallest(pages, list(_frames(pages, is_level)), image, side) or image


def _frames(image: Image.Image, belongs: Callable[[Image.Image], bool]) -> Iterator[tuple[int, int, int, str]]:
    """The width, height, number and mode of the first few frames, up to one that does not belong."""
    for number in range(min(getattr(image, "n_frames", 1), _MOST_LEVELS)):
        image.seek(number)
        if not belongs(image):
            return
        yield *image.size, number, image.mode


def _smallest(
    image: Image.Image, frames: list[tuple[int, int, int, str]], whole: Image.Image, side: int
) -> Image.Image | None:
    """`image` at the smallest frame that has the shape and mode of `whole`, and sides of at least `side`."""
    for width, height, number, mode in sorted(frames):
        is_scaled = abs(width / height * whole.height / whole.width - 1) < 0.01 and mode == whole.mode
        if is_scaled and min(width, height) >= side:
            image.seek(number)
            return image
    return None


def _metadata_end(content: bytes) -> int | None:
    """Where the `meta` box ends; None if the file is cut short, which its thumbnail would hide."""
    start, end = 0, None
    while start + 8 <= len(content):
        size, kind = int.from_bytes(content[start : start + 4]), content[start + 4 : start + 8]
        start += max(8, int.from_bytes(content[start + 8 : start + 16]) if size == 1 else size or len(content) - start)
        end = start if kind == b"meta" else end
    return end if start == len(content) else None
