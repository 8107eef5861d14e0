import numpy as np
import pytest

from imshard.features import create_descriptor
from imshard.images.decode import Picture
from tests.portraits import face

pytestmark = pytest.mark.parametrize("name", ["face", "face_edges"])


def test_a_dim_lamp_to_one_side_changes_less_than_another_person_does(name):
    descriptor = create_descriptor(name)
    own, other = (descriptor.prepare(Picture(face(person, 0))) for person in (1, 2))
    relit = (own * np.linspace(0.4, 0.7, own.shape[1])).astype(np.uint8)
    rows = descriptor.describe(np.stack([own, relit, other]))
    assert np.linalg.norm(rows[0] - rows[1]) < 0.7 * np.linalg.norm(rows[0] - rows[2])


def test_a_blank_picture_gives_finite_features(name):
    descriptor = create_descriptor(name)
    assert np.isfinite(descriptor.describe(descriptor.blank()[None])).all()
