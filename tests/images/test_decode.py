import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

from imshard.errors import ImageError
from imshard.images.decode import THUMBNAIL_SIDE, Picture
from imshard.images.lossless import unpacked
from imshard.images.progressive import block_means_only
from tests.support import encoded, picture

PHOTO = picture(1, (640, 480))


def difference(first, second):
    return np.abs(first.view(64).astype(float) - second.view(64)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "PPM", "JPEG2000"])
def test_every_format_shows_the_same_picture(kind):
    decoded = Picture(encoded(PHOTO, kind))
    assert (decoded.width, decoded.height, decoded.format) == (640, 480, kind.lower())
    assert difference(decoded, Picture(PHOTO)) < 6


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright(kind, orientation):
    def tagged(image, value):
        exif = Image.Exif()
        exif[0x0112] = value
        image = image.copy()
        image.info["exif"] = exif.tobytes()
        return image, exif

    stored = ImageOps.exif_transpose(tagged(PHOTO, {6: 8, 8: 6}.get(orientation, orientation))[0])
    decoded = Picture(encoded(stored, kind, exif=tagged(stored, orientation)[1]))
    thumbnail = Picture(decoded.thumbnail())
    assert (decoded.width, decoded.height) == (640, 480)
    assert (thumbnail.width, thumbnail.height) == (THUMBNAIL_SIDE, THUMBNAIL_SIDE * 3 // 4)
    assert difference(decoded, Picture(PHOTO)) < 3
    assert difference(thumbnail, Picture(PHOTO)) < 6


def test_cmyk_and_progressive_copies_look_like_the_original():
    for content in (
        encoded(PHOTO.convert("CMYK")),
        encoded(PHOTO.convert("CMYK"), "TIFF"),
        encoded(PHOTO, progressive=True),
    ):
        assert difference(Picture(content), Picture(PHOTO)) < 3


@pytest.mark.parametrize(
    ("dtype", "top"), [(np.uint16, 65535), (np.uint16, 4095), (np.float32, 1), (np.float32, 1e-3), (np.int32, 10**6)]
)
def test_deep_scans_are_scaled_to_be_seen(dtype, top):
    grey = ImageOps.autocontrast(PHOTO.convert("L"))
    scan = Image.fromarray((np.asarray(grey) / 255 * top).astype(dtype))
    assert difference(Picture(encoded(scan, "TIFF")), Picture(grey)) < 1


def test_nan_in_a_float_scan_does_not_blank_it():
    values = np.linspace(0, 1, 100, dtype=np.float32).reshape(10, 10)
    values[0, 0] = np.nan
    assert Picture(encoded(Image.fromarray(values), "TIFF")).pixels().std() > 50


@pytest.mark.parametrize("ink", ["black", "white"])
def test_drawings_on_transparency_stay_distinct(ink):
    def drawing(box):
        canvas = Image.new("RGBA", (80, 80))
        ImageDraw.Draw(canvas).rectangle(box, fill=ink)
        return Picture(encoded(canvas, "PNG"))

    assert difference(drawing((5, 5, 35, 75)), drawing((45, 5, 75, 75))) > 100


@pytest.mark.parametrize("kind", ["GIF", "TIFF", "PNG", "WEBP"])
def test_the_first_frame_stands_for_an_animation(kind):
    content = encoded(PHOTO, kind, save_all=True, append_images=[picture(2, PHOTO.size)])
    assert difference(Picture(content), Picture(PHOTO)) < 6


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>404</html>", "HTML"),
        (encoded(PHOTO)[:8000], "truncated"),
        (encoded(PHOTO, progressive=True)[:8000], "truncated"),
        (encoded(PHOTO, "PNG")[:8000], "truncated"),
        (encoded(PHOTO, "EPS"), "supported format"),
    ],
    ids=["empty", "html", "half", "half-progressive", "half-png", "postscript"],
)
def test_a_bad_file_is_refused_with_its_reason(content, reason):
    with pytest.raises(ImageError, match=reason) as caught:
        Picture(content)
    assert caught.value.status == "corrupt"


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@pytest.mark.parametrize("side", [20_000, 100_000])
def test_the_pixel_limit_is_judged_from_the_header(side):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    with pytest.raises(ImageError, match="max_pixels") as caught:
        Picture(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    assert caught.value.status == "too_large"


def test_a_panorama_is_decoded_at_reduced_scale():
    decoded = Picture(encoded(Image.new("L", (50_000, 4_000), 90)))
    assert (decoded.width, decoded.height, decoded.pixels().shape) == (50_000, 4_000, (500, 6_250))


def test_bad_metadata_does_not_cost_a_photograph():
    comment = PngImagePlugin.PngInfo()
    comment.add_text("XML", "x" * 5_000_000, zip=True)
    png, jpeg = encoded(PHOTO, "PNG"), encoded(PHOTO)
    damaged = [
        encoded(PHOTO, "PNG", pnginfo=comment),
        png[:33] + chunk(b"tEXt", b"a\0b")[:-1] + b"?" + png[33:],
        encoded(PHOTO, exif=b"Exif\0\0II*\0\xff\xff\xff\x7fnonsense"),
        encoded(PHOTO, exif=b"Exif\0\0rubbish"),
        encoded(PHOTO.convert("CMYK"), icc_profile=b"not a profile"),
        jpeg[:2] + b"\xff\xe0\x00\x06JFIF" + jpeg[2:],
        jpeg + b"a video follows, as in a motion photograph",
        jpeg[:-2],
    ]
    for content in damaged:
        assert difference(Picture(content), Picture(PHOTO)) < 3


def test_a_callers_image_is_left_as_it_was(tmp_path):
    picture(3, (2000, 1500)).save(tmp_path / "large.jpg")
    with Image.open(tmp_path / "large.jpg") as image:
        assert Picture(image).width == 2000
        assert image.size == (2000, 1500)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from([1, 2, 7, 223, 500, 5000]),
    st.sampled_from([1, 3, 224, 449]),
    st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "I;16"]),
    st.sampled_from(["stretch", "crop", "pad"]),
    st.booleans(),
)
def test_any_picture_gives_the_view_that_was_asked_for(width, height, mode, fit, colour):
    decoded = Picture(encoded(Image.new(mode, (width, height), 1), "PNG"))
    view = decoded.view(32, colour, fit)
    assert (view.shape, view.dtype) == ((32, 32, 3)[: 2 + colour], np.uint8)
    assert (view == view[0, 0]).all()


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(["JPEG", "PNG", "GIF", "BMP", "WEBP"]), st.integers(0, 400), st.binary(min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_pixels_or_an_image_error(kind, position, patch):
    content = bytearray(encoded(picture(4), kind))
    content[position : position + len(patch)] = patch
    try:
        assert Picture(bytes(content), max_pixels=10**6).view(8).shape == (8, 8, 3)
    except ImageError as error:
        assert error.status in ("corrupt", "too_large")


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_a_large_progressive_jpeg_gives_the_pixels_of_a_baseline_one(mode):
    noise = np.random.default_rng(0).integers(0, 256, (300, 400), np.uint8)
    photo = Image.fromarray(noise).resize((2400, 1800)).convert(mode)
    progressive = encoded(photo, progressive=True, restart_marker_rows=4)
    assert len(block_means_only(progressive)) < len(progressive) / 3
    np.testing.assert_array_equal(Picture(progressive).pixels(), Picture(encoded(photo)).pixels())
    with pytest.raises(ImageError, match="truncated"):
        Picture(progressive[: len(progressive) // 2])


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.sampled_from(["L", "RGB", "RGBA", "P", "LA"]), st.sampled_from(["PNG", "TIFF"]), st.integers(0, 99))
def test_the_quick_decoders_give_pillows_pixels(mode, kind, seed):
    noise = np.random.default_rng(seed).integers(0, 256, (400, 401 + seed, 4), np.uint8)
    options = {"compression": "tiff_adobe_deflate", "tiffinfo": {317: 1 + seed % 2}} if kind == "TIFF" else {}
    noise = noise[..., :3] if (mode, kind) == ("P", "TIFF") else noise  # Its palette has no alpha.
    content = encoded(Image.fromarray(noise).convert(mode), kind, **options)
    opened = Image.open(io.BytesIO(content))
    assert (unpacked(opened, content) is not opened) == (mode in ("L", "RGB") or (mode, kind) == ("RGBA", "PNG"))
    np.testing.assert_array_equal(Picture(content).pixels(), Picture(Image.open(io.BytesIO(content))).pixels())
    with pytest.raises(ImageError):
        Picture(content[: len(content) // 2])


@pytest.mark.parametrize("is_overview", [True, False])
def test_a_pyramid_is_read_at_its_least_level_that_will_do_but_another_page_never(is_overview):
    import tifffile

    file, sizes = io.BytesIO(), [(1600, 1200), (800, 600), (400, 300), (200, 150)]
    with tifffile.TiffWriter(file) as writer:
        for level, size in enumerate(sizes):
            writer.write(np.asarray(picture(level, size)), subfiletype=int(is_overview and level > 0), metadata=None)
    decoded = Picture(file.getvalue())
    assert (decoded.width, decoded.height) == sizes[0]
    assert difference(decoded, Picture(picture(2 * is_overview))) < 3
    assert np.array_equal(decoded.pixels(1200), picture(0, sizes[0]))


def test_a_heic_is_read_from_its_thumbnail_unless_more_is_needed_or_it_is_cut_short():
    """The file is `picture(1, (1280, 960))`, stored on its side, with a thumbnail of 320 x 240."""
    content = (Path(__file__).parent / "turned.heic").read_bytes()
    decoded = Picture(content)
    assert (decoded.width, decoded.height, decoded.format) == (1280, 960, "heif")
    assert (decoded.pixels().shape, decoded.pixels(500).shape) == ((240, 320, 3), (960, 1280, 3))
    assert difference(decoded, Picture(PHOTO)) < 5
    with pytest.raises(ImageError):
        Picture(content[: len(content) // 2])
