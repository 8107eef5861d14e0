import io

import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from skimage import data

from imshard.images.decode import Picture
from imshard.retrieval.copies import Evidence


@pytest.fixture(scope="session")
def photos():
    return {name: Image.fromarray(getattr(data, name)()).convert("RGB") for name in ("astronaut", "coffee", "chelsea")}


def file_of(image, *, quality=90):
    content = io.BytesIO()
    image.save(content, "JPEG" if image.mode in ("RGB", "L") else "PNG", quality=quality)
    return content.getvalue()


@pytest.fixture(scope="session")
def saved():
    """Pass an image through a file's bytes, as the product would meet it."""
    return lambda image, **options: Picture(file_of(image, **options))


@pytest.fixture(scope="session")
def evidence():
    return lambda image, **options: Evidence(file_of(image, **options))


@pytest.fixture(scope="session")
def edits():
    def crop(image, left, top, share):
        return image.crop(
            [side * at for side, at in zip(image.size * 2, (left, top, left + share, top + share), strict=True)]
        )

    def stamp(image):
        marked = image.copy()
        corner = (image.width * 0.1, image.height * 0.8)
        ImageDraw.Draw(marked).text(corner, "all rights kept", fill="white", font_size=image.width // 12)
        return marked

    return {
        "halved": lambda image: image.reduce(2),
        "stretched": lambda image: image.resize((300, 200)),
        "cropped": lambda image: crop(image, 0.2, 0.05, 0.75),
        "mirrored": ImageOps.mirror,
        "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
        "tilted": lambda image: image.rotate(5, Image.Resampling.BICUBIC),
        "bordered": lambda image: ImageOps.expand(image, 40, "white"),
        "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
        "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
        "greyed": lambda image: image.convert("L"),
        "stamped": stamp,
    }
