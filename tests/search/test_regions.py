import numpy as np
import pytest
from PIL import Image

from imshard.errors import UsageError
from imshard.images.decode import Picture
from imshard.search.regions import Region, RegionFinder
from tests.photographs import file_of, sample_photos


@pytest.fixture(scope="module")
def photos():
    return sample_photos()


@pytest.fixture
def saved():
    """Pass an image through a file's bytes, as the product would meet it."""
    return lambda image, **options: Picture(file_of(image, **options))


FACE = Region(140, 50, 180, 200)


def test_a_region_is_parsed():
    assert Region.parse("140, 50,180,200") == FACE


@pytest.mark.parametrize("text", ["", "1,2,3", "1,2,3,4,5", "a,b,c,d", "0.1,0.1,0.5,0.5"])
def test_a_malformed_region_is_refused(text):
    with pytest.raises(UsageError, match="x,y,w,h"):
        Region.parse(text)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("500,0,101,10", "600 x 400"), ("-1,0,10,10", "600 x 400"), ("0,400,1,1", "600 x 400"), ("5,5,0,9", "empty")],
)
def test_a_region_must_lie_in_the_picture(photos, saved, text, complaint):
    with pytest.raises(UsageError, match=complaint):
        Region.parse(text).cut(saved(photos["coffee"]))


def test_surroundings_grow_to_the_whole_picture_and_stay_inside_it(photos, saved):
    coffee = saved(photos["coffee"])
    assert Region(550, 100, 40, 60).surroundings(coffee) == [(520, 70, 80, 120), (440, 10, 160, 240), (0, 0, 600, 400)]
    assert Region(0, 0, 300, 200).surroundings(coffee) == [(0, 0, 600, 400)]


def test_a_small_region_of_a_large_picture_keeps_its_detail(photos, saved):
    large = photos["astronaut"].resize((2048, 2048))
    part = Region(700, 300, 200, 240).cut(saved(large))
    assert np.abs(part.pixels() - np.asarray(large.crop((700, 300, 900, 540)), float)).mean() < 2


def test_a_region_is_found_turned_and_shrunk_in_another_picture(photos, saved):
    scene = photos["coffee"].copy()
    scene.paste(photos["astronaut"].reduce(2).transpose(Image.Transpose.ROTATE_90), (300, 100))
    match = RegionFinder(saved(photos["astronaut"]), FACE).find(saved(scene))
    np.testing.assert_allclose(match.box, (325, 196, 100, 90), atol=3)


def test_the_source_scores_highest_and_strangers_not_at_all(photos, saved):
    finder = RegionFinder(saved(photos["astronaut"]), FACE)
    source, rough = (finder.find(saved(photos["astronaut"], quality=quality)) for quality in (90, 15))
    np.testing.assert_allclose(source.box, FACE, atol=1)
    assert source.score > rough.score
    assert finder.find(saved(photos["coffee"])) is None
    assert finder.find(saved(Image.new("RGB", (1, 1)))) is None


@pytest.mark.parametrize("region", [Region(0, 0, 1, 1), Region(0, 0, 300, 1), Region(10, 10, 100, 100)])
def test_a_region_with_nothing_in_it_matches_nothing(saved, region):
    blank = saved(Image.new("RGB", (300, 200), "white"))
    assert RegionFinder(blank, region).find(blank) is None
