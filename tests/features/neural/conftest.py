import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from skimage import data

from imshard.features import create_descriptor
from imshard.features.neural.files import locate
from imshard.features.neural.mobilenet_layers import read_trunk
from imshard.features.neural.network import IMAGENET_MEAN, WEIGHTS
from imshard.images.decode import Picture


@pytest.fixture(scope="session")
def photographs():
    """Gives the pixels that a descriptor asks for, of six unlike pictures."""
    images = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.camera(), data.coins()]
    pictures = [Picture(Image.fromarray(image)) for image in images]
    return lambda descriptor: np.stack([picture.view(*descriptor.view) for picture in pictures])


@pytest.fixture(scope="session")
def cosines():
    """Gives the cosine of each pair of rows about the reference's mean, since raw features all point one way."""

    def between(found, reference):
        found, reference = found - reference.mean(axis=0), reference - reference.mean(axis=0)
        return (found * reference).sum(axis=1) / np.linalg.norm(found, axis=1) / np.linalg.norm(reference, axis=1)

    return between


@pytest.fixture(scope="session")
def mobilenet_file():
    return locate(create_descriptor("mobilenet").model, WEIGHTS)


@pytest.fixture(scope="session")
def float_trunk(mobilenet_file):
    """Gives MobileNet's last narrow map without any rounding."""
    stages = read_trunk(load_file(mobilenet_file))

    def run(pixels):
        maps = pixels - 255 * np.array(IMAGENET_MEAN)
        for stage in stages:
            entry = maps
            for layer in stage.layers:
                maps = layer.apply(maps)
            maps = maps + entry if stage.skip else maps
        return maps

    return run
