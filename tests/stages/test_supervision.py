"""Projections that use labels."""

import numpy as np
import pytest
from PIL import Image

import imshard
from imshard.errors import UsageError
from tests.support import build

GREY = {"descriptors": {"pixels": {"side": 8, "colour": False}}}
FISHER = GREY | {"projection.select": "fisher", "projection.keep": 0.125}


@pytest.fixture
def marked(tmp_path):
    """Loud noise, under a top row whose faint pattern gives the class."""
    random = np.random.default_rng(0)
    for name in "abc":
        (tmp_path / "marked" / name).mkdir(parents=True)
        mark = random.integers(110, 140, 8)
        for number in range(12):
            pixels = random.integers(0, 256, (8, 8), np.uint8)
            pixels[0] = mark + random.integers(0, 3, 8)
            Image.fromarray(pixels).save(tmp_path / "marked" / name / f"{number}.png")
    return tmp_path / "marked"


def test_fisher_selection_keeps_the_columns_that_tell_classes_apart(marked, store):
    build(marked, store, labels="folders", settings=GREY | {"projection.keep": 0.125})
    assert imshard.open(store).evaluate()["top_match"] < 0.7
    assert build(marked, store, settings=FISHER).decoded == 0
    assert imshard.train(store=store, workers=1)["accuracy"] == 1


@pytest.mark.parametrize("settings", [FISHER, GREY | {"projection.supervised": True}])
def test_labels_that_the_projection_has_learned_do_not_flatter_the_report(tmp_path, store, settings):
    random = np.random.default_rng(0)
    for name in "abcd":
        (tmp_path / "noise" / name).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(random.integers(0, 256, (16, 16), np.uint8)).save(tmp_path / f"noise/{name}/{number}.png")
    wide = {"descriptors": {"pixels": {"side": 16, "colour": False}}}
    build(tmp_path / "noise", store, labels="folders", settings=settings | wide)
    assert imshard.train(store=store, workers=1)["accuracy"] < 0.5  # Chance is a quarter.


def test_fisher_selection_without_labels_is_refused(marked, store):
    with pytest.raises(UsageError, match="select=fisher needs labels"):
        build(marked, store, settings=FISHER)


@pytest.mark.parametrize(("supervised", "refit"), [(True, "labels"), (False, None)])
def test_a_changed_label_refits_only_a_projection_that_uses_labels(marked, store, supervised, refit):
    settings = GREY | {"projection.supervised": supervised}
    build(marked, store, labels="folders", settings=settings)
    imshard.open(store).label({marked / "a" / "0.png": "b"})
    assert build(marked, store, settings=settings).refit == refit
