import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from imshard.duplicates.comparison import overlay_copies
from imshard.duplicates.copy_quality import find_flaws
from imshard.duplicates.verdicts import Flaw

NAMES = ["astronaut", "coffee", "chelsea"]


@pytest.fixture
def flaws(evidence):
    """The flaws of a JPEG and of an edit of its pixels, which must not depend on their order."""

    def judge(image, edit, *, quality=90):
        original = evidence(image, quality=75)
        copy = evidence(edit(Image.fromarray(original.full_size())), quality=quality)
        found = find_flaws(original, copy, overlay_copies(original, copy))
        assert find_flaws(copy, original, overlay_copies(copy, original)) == found[::-1]
        return found

    return judge


def scaled(factor, method=Image.Resampling.LANCZOS):
    return lambda image: image.resize((round(image.width * factor), round(image.height * factor)), method)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("edit", "flaw"),
    [
        ("halved", Flaw.MUCH_SMALLER),
        ("cropped", Flaw.CROPPED),
        ("tilted", Flaw.CROPPED),
        ("greyed", Flaw.GREY),
        ("stamped", Flaw.STAMPED),
        ("bordered", Flaw.BORDERED),
        ("mirrored", Flaw.SAVED_AGAIN),
        ("turned", Flaw.SAVED_AGAIN),
    ],
)
def test_an_edit_has_its_flaw_and_the_original_none(flaws, photos, edits, name, edit, flaw):
    original, copy = flaws(photos[name], edits[edit])
    assert original == Flaw.NONE
    assert flaw in copy


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "edit", [scaled(1.3), scaled(2, Image.Resampling.BICUBIC), scaled(3, Image.Resampling.BILINEAR)]
)
def test_an_enlargement_is_not_taken_for_more_detail(flaws, photos, name, edit):
    assert flaws(photos[name], edit) == (Flaw.NONE, Flaw.ENLARGED)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("softness", [0, 1.5])
@pytest.mark.parametrize("sharpening", [0, 80])
def test_an_original_is_not_taken_for_an_enlargement_of_its_thumbnail(flaws, photos, name, softness, sharpening):
    def thumbnail(image):
        return scaled(0.7)(image).filter(ImageFilter.UnsharpMask(1, sharpening))

    soft = photos[name].filter(ImageFilter.GaussianBlur(softness))
    assert flaws(soft, thumbnail, quality=70) == (Flaw.NONE, Flaw.SMALLER)


def test_a_caption_below_the_picture_is_a_border(flaws, photos):
    def captioned(image):
        image = ImageOps.expand(image, (0, 0, 0, 60), "black")
        ImageDraw.Draw(image).text((20, image.height - 45), "Feed me now", fill="white", font_size=30)
        return image

    assert flaws(photos["chelsea"], captioned) == (Flaw.NONE, Flaw.BORDERED)


def test_only_the_brighter_copy_has_lost_its_highlights(flaws, photos):
    assert flaws(photos["astronaut"], lambda image: ImageEnhance.Brightness(image).enhance(1.4)) == (0, Flaw.CLIPPED)
    on_white = ImageOps.expand(photos["astronaut"], 40, "white")
    assert flaws(on_white, lambda image: ImageEnhance.Brightness(image).enhance(0.7))[0] == Flaw.NONE
