import numpy as np
import pytest
from PIL import Image

from imshard.features import create_descriptor
from imshard.images.decode import Picture


@pytest.fixture(scope="session")
def describe():
    """One image's features, by way of the view that the descriptor asks for."""

    def describe(name, image, **options):
        descriptor = create_descriptor(name, options)
        picture = Picture(Image.fromarray(np.ascontiguousarray(image)))
        return descriptor.describe(picture.view(*descriptor.view)[None])[0]

    return describe
