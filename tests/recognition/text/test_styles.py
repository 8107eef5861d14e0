import numpy as np
import pytest

from imshard.errors import UsageError
from imshard.learn.glyph_tree import GlyphTree
from imshard.recognition.text.styles import SIDE, StyledTree, Styles

LETTERS = list("ABEFHKPRST")


@pytest.fixture(scope="module")
def styles(faces):
    return Styles.learn(faces, characters="".join(LETTERS), examples=6000)


def pictures(face):
    return [255 - np.pad(face[letter].ink, 2) for letter in LETTERS]


def test_one_sample_of_each_letter_teaches_other_faces(styles, faces):
    others, truth = [each for face in faces[1:] for each in pictures(face)], np.tile(LETTERS, len(faces) - 1)
    fitted = [styles.canonical(each)[:, 0].reshape(-1, SIDE * SIDE) for each in (pictures(faces[0]), others)]
    plain = GlyphTree().fit(fitted[0], LETTERS).score(fitted[1], truth)
    assert np.mean(StyledTree(styles).teach(pictures(faces[0]), LETTERS).predict(others) == truth) > plain + 0.1


def test_polarity_and_margins_do_not_matter(styles, faces):
    glyphs = pictures(faces[0])
    np.testing.assert_array_equal(styles.restyle(glyphs), styles.restyle([np.pad(255 - each, 9) for each in glyphs]))


def test_refuses_bad_glyphs_and_labels(styles, faces):
    with pytest.raises(UsageError, match="uint8"):
        styles.restyle([np.zeros((5, 5))])
    with pytest.raises(UsageError, match="10 glyphs but 1 labels"):
        StyledTree(styles).teach(pictures(faces[0]), ["A"])
