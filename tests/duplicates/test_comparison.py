import cv2
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image, ImageDraw, ImageOps

from imshard.duplicates.comparison import overlay_copies
from imshard.duplicates.copy_quality import find_flaws
from imshard.duplicates.verdicts import Flaw


@pytest.fixture
def copies(evidence):
    """The verdict on two images, which must not depend on their order."""

    def judge(one, other, *, quality=90):
        first, second = evidence(one), evidence(other, quality=quality)
        (verdict,) = {overlay_copies(first, second) is not None, overlay_copies(second, first) is not None}
        return verdict

    return judge


def written(image, corner, text, *, size=20, fill="black", **style):
    image = image.copy()
    ImageDraw.Draw(image).text(corner, text, fill=fill, font_size=size, **style)
    return image


def form(*answers):
    page = Image.new("RGB", (850, 1100), "white")
    for row in range(10):
        page = written(page, (30, 130 + 80 * row), f"Question number {row}")
        ImageDraw.Draw(page).rectangle((300, 120 + 80 * row, 800, 165 + 80 * row), outline="black")
    for row, answer in enumerate(answers):
        page = written(page, (310, 130 + 80 * row), answer)
    return page


def haze(seed):
    levels = np.random.default_rng(seed).integers(40, 200, (3, 4, 3), dtype=np.uint8)
    return Image.fromarray(levels).resize((320, 240), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea"])
def test_every_edit_is_a_copy(copies, photos, edits, name):
    assert [edit for edit, change in edits.items() if not copies(photos[name], change(photos[name]))] == []


def test_harsh_compression_leaves_a_copy(copies, photos):
    assert copies(photos["coffee"], photos["coffee"], quality=20)


def test_interest_points_find_a_small_mirrored_crop(copies, photos):
    assert copies(photos["astronaut"], ImageOps.mirror(photos["astronaut"].crop((60, 30, 360, 330))))


def test_a_shared_logo_makes_no_copy(copies, photos):
    one, other = (photos[name].resize((400, 300)) for name in ("coffee", "chelsea"))
    for image in (one, other):
        image.paste(photos["astronaut"].resize((160, 160)), (230, 130))
    assert not copies(one, other)


@pytest.mark.parametrize("answers", [("Ada Lovelace",), ("Alan Turing", "London"), ()])
def test_one_form_with_other_answers_is_no_copy(copies, answers):
    assert not copies(form("Alan Turing"), form(*answers))


def test_a_smaller_scan_of_a_form_is_a_copy(copies):
    assert copies(form("Alan Turing"), form("Alan Turing").resize((600, 776)))


def test_one_meme_with_other_words_is_no_copy(copies, photos):
    style = {"size": 36, "fill": "white", "stroke_width": 2, "stroke_fill": "black"}
    assert not copies(
        *(written(photos["chelsea"], (40, 10), text, **style) for text in ("MONDAY AGAIN", "FEED ME NOW"))
    )


@pytest.mark.parametrize("step", [8, 40, 150])
def test_a_burst_with_a_moving_subject_is_no_copy(copies, photos, step):
    shots = [photos["coffee"].copy(), photos["coffee"].copy()]
    for shot, left in zip(shots, (200, 200 + step), strict=True):
        shot.paste(photos["astronaut"].resize((70, 70)), (left, 170))
    assert not copies(*shots)


@pytest.mark.parametrize("name", ["astronaut", "chelsea"])
@pytest.mark.parametrize(("bulge", "expected"), [(0, True), (1, False)])
def test_a_subject_that_turned_by_a_pixel_is_another_shot(copies, photos, name, bulge, expected):
    shot = photos[name].resize((240, 240))
    y, x = np.indices((240, 240), np.float32)
    nearness = np.exp(-((x - 120) ** 2 + (y - 120) ** 2) / 60**2)
    turned = cv2.remap(np.asarray(shot), x + 0.4 + bulge * nearness, y, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    assert copies(shot, Image.fromarray(turned)) == expected


def test_lossless_exposures_of_a_still_scene_differ_by_their_noise(copies, photos):
    scene = np.asarray(photos["astronaut"].resize((300, 200)).convert("L"))
    noises = np.random.default_rng(0).normal(0, 6, (2, *scene.shape))
    one, other = (Image.fromarray((scene + noise).clip(0, 255).astype(np.uint8)).convert("RGBA") for noise in noises)
    assert not copies(one, other)
    assert copies(one, one.reduce(2))
    assert copies(one, one.crop((20, 10, 280, 190)))


def test_a_pan_is_no_copy(copies, photos):
    assert not copies(photos["coffee"].crop((100, 50, 420, 290)), photos["coffee"].crop((125, 50, 445, 290)))


def test_another_colourway_is_no_copy(copies, photos):
    assert not copies(photos["astronaut"], Image.merge("RGB", photos["astronaut"].split()[::-1]))


@pytest.mark.parametrize("edit", ["halved", "mirrored", "turned", "brightened"])
def test_pictures_without_interest_points_are_judged(copies, edits, edit):
    assert copies(haze(0), edits[edit](haze(0)))
    assert not copies(haze(1), edits[edit](haze(0)))


def test_flat_pictures_must_have_one_colour(copies):
    red = Image.new("RGB", (120, 80), (200, 0, 0))
    assert copies(red, red.reduce(2))
    assert not copies(red, Image.new("RGB", red.size, (194, 0, 0)))
    assert not copies(red, red.convert("L"))


def test_drawings_on_transparency_are_not_turned_into_each_other(copies):
    def drawn(box):
        sheet = Image.new("RGBA", (200, 200))
        ImageDraw.Draw(sheet).ellipse(box, fill="black")
        return sheet

    wide = drawn((20, 70, 180, 130))
    assert copies(wide, wide.reduce(2))
    assert not copies(wide, drawn((70, 20, 130, 180)))
    assert not copies(wide, drawn((40, 70, 160, 130)))


@pytest.mark.parametrize("levels", [(0, 65536), (0, 4096), (30000, 31000)])
def test_different_16_bit_scans_are_no_copies(copies, levels):
    scans = np.random.default_rng(0).integers(*levels, (2, 128, 128), dtype=np.uint16)
    assert not copies(*map(Image.fromarray, scans))


sides = st.sampled_from([1, 2, 9, 33, 40, 200, 700])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(sides, sides, sides, sides, st.sampled_from(["RGB", "L"]))
def test_any_shape_is_judged_and_is_a_copy_of_itself(photos, evidence, width, height, other_width, other_height, mode):
    image = photos["coffee"].resize((width, height)).convert(mode)
    one, same, other = (evidence(each) for each in (image, image, image.resize((other_width, other_height))))
    assert find_flaws(one, same, overlay_copies(one, same)) == (Flaw.NONE, Flaw.NONE)
    if overlay := overlay_copies(one, other):
        assert all(flaws in ~Flaw.NONE for flaws in find_flaws(one, other, overlay))
