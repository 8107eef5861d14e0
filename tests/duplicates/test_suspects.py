import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image

from imshard.duplicates import suspects
from imshard.duplicates.sketches import SKETCH_BYTES, sketch, turn_transform, whole_likeness
from imshard.duplicates.suspects import NEIGHBOURS, misfits, shading, shading_keys

EVEN = np.linspace(0.8, 0.6, NEIGHBOURS)[None]
LARGE = np.array([300])


def sketches(*images):
    return np.array([np.frombuffer(sketch(np.asarray(image)), np.uint8) for image in images])


def choose_pairs(similarities, own, others, sides):
    return suspects.choose_pairs(similarities, misfits(similarities, own, others), sides)


def turned_pairs(shadings):
    keys = np.concatenate(shading_keys(shadings))
    rows = np.argsort(keys, kind="stable") % max(1, len(shadings))
    return np.unique(np.sort(rows[suspects.turned_pairs(np.sort(keys), shadings[rows])]), axis=0)


def strangers(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*shape, SKETCH_BYTES), dtype=np.uint8)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000, 3), (225, 300, 3)])
def test_a_sketch_has_one_length_and_keeps_the_level(shape):
    assert sketch(np.full(shape, 77, np.uint8)) == bytes([77]) * SKETCH_BYTES


@pytest.mark.parametrize("method", Image.Transpose)
def test_the_best_turn_says_where_each_pixel_came_from(photos, method):
    first, second = sketches(photos["astronaut"], photos["astronaut"].transpose(method))
    turn = whole_likeness(first[None], second[None, None]).argmax()
    x, y, _ = turn_transform(turn) @ [2.5 / 16, 5.5 / 16, 1]
    assert abs(int(second.reshape(16, 16)[5, 2]) - int(first.reshape(16, 16)[int(y * 16), int(x * 16)])) <= 1


def test_an_edit_is_chosen_from_either_side_and_strangers_are_not(photos, edits):
    for name, change in edits.items():
        pair = sketches(photos["coffee"], change(photos["coffee"]))
        others = strangers(2, NEIGHBOURS)
        others[:, 0] = pair[::-1]
        chosen = choose_pairs(EVEN.repeat(2, axis=0), pair, others, LARGE.repeat(2))
        assert np.argwhere(chosen).tolist() == [[0, 0], [1, 0]], name


@pytest.mark.parametrize("scale", [1, 0.01])
def test_a_vector_that_stands_out_is_chosen_however_narrow_the_collection(scale):
    similarities = 1 - scale * (1 - EVEN)
    assert not choose_pairs(similarities, strangers(1, seed=1), strangers(1, NEIGHBOURS), LARGE).any()
    similarities[0, 0] = 1 - scale * 0.05
    assert choose_pairs(similarities, strangers(1, seed=1), strangers(1, NEIGHBOURS), LARGE).nonzero()[1].tolist() == [
        0
    ]


def test_flat_pictures_are_paired_by_level():
    others = np.arange(0, 200, 20, dtype=np.uint8)[None, :, None].repeat(SKETCH_BYTES, axis=2)
    assert choose_pairs(EVEN, others[:, 4] + 1, others, LARGE).nonzero()[1].tolist() == [4]


def test_a_tiny_collection_is_checked_in_full_but_for_padding():
    similarities = np.array([[0.5, 0.4] + [-np.inf] * 8])
    assert choose_pairs(similarities, strangers(1), strangers(1, 10), LARGE).nonzero()[1].tolist() == [0, 1]
    assert choose_pairs(np.empty((1, 0)), strangers(1), strangers(1, 0), LARGE).shape == (1, 0)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 300))
def test_the_choice_does_not_depend_on_the_block(split):
    rng = np.random.default_rng(0)
    similarities = -np.sort(-rng.random((300, NEIGHBOURS)), axis=1)
    columns = similarities, strangers(300), strangers(300, NEIGHBOURS, seed=1), np.full(300, 100)
    parts = [choose_pairs(*(column[rows] for column in columns)) for rows in (slice(split), slice(split, None))]
    assert np.array_equal(np.concatenate(parts), choose_pairs(*columns))


def test_turned_copies_are_found_without_vectors(photos, edits):
    coffee, cat = photos["coffee"], photos["chelsea"]
    known = sketches(coffee, cat, edits["turned"](coffee), edits["mirrored"](cat), photos["astronaut"])
    assert turned_pairs(shading(np.vstack([known, strangers(2000)]))).tolist() == [[0, 2], [1, 3]]
    assert turned_pairs(shading(strangers(0))).shape == (0, 2)
