import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from imshard.duplicates.comparison import ComparedPicture
from tests.photographs import file_of, sample_photos


@pytest.fixture(scope="session")
def photos():
    return sample_photos()


@pytest.fixture(scope="session")
def evidence():
    return lambda image, **options: ComparedPicture(file_of(image, **options))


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
