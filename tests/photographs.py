"""Real photographs, for tests that need natural detail."""

from PIL import Image
from skimage import data

from tests.support import encoded


def sample_photos():
    return {name: Image.fromarray(getattr(data, name)()).convert("RGB") for name in ("astronaut", "coffee", "chelsea")}


def file_of(image, *, quality=90):
    return encoded(image, "JPEG" if image.mode in ("RGB", "L") else "PNG", quality=quality)
