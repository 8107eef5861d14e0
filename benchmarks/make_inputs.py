"""Make collections unlike those that imshard was tuned on: other formats, deep trees and thousands of classes.

    python -m benchmarks.make_inputs PHOTOS OUT [NAME...]

PHOTOS has a folder of JPEGs for each class. A picture blends warped parts of two photographs, and its class is the
pair of theirs. Writing HEIC needs pillow-heif.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Kind:
    count: int
    side: int
    formats: tuple[str, ...]
    """Taken in turn."""
    classes: int = 1


MIXED = ("png", "webp", "jpg", "webp", "jpg") * 10 + ("heic",)
KINDS = {
    "100": Kind(100, 480, MIXED, classes=10),
    "10000": Kind(10_000, 480, MIXED, classes=2_000),
    "1000000": Kind(1_000_000, 96, ("jpg", "jpg", "jpg", "png"), classes=2_000),
    "png": Kind(1_000, 1024, ("png",)),
    "webp": Kind(1_000, 1024, ("webp",)),
    "heic": Kind(40, 4032, ("heic",)),
    "tiff": Kind(40, 6000, ("tif",)),
}
OPTIONS = {
    "jpg": {"quality": 90},
    "png": {"compress_level": 1},
    "webp": {"quality": 85, "method": 0},
    "heic": {"quality": 50, "thumbnails": [320], "enc_params": {"preset": "ultrafast"}},
    "tif": {"compression": "tiff_lzw"},
}
BATCH = 20


@cache
def photographs(folder: Path, side: int) -> list[list[np.ndarray]]:
    """For each class, its photographs as RGB squares."""
    cv2.setNumThreads(1)
    classes = [sorted(each.glob("*.jpg")) for each in sorted(folder.iterdir())]
    return [[np.asarray(Image.open(file).convert("RGB").resize((side, side))) for file in files] for files in classes]


def warped(photo: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    corners = np.float32([[0, 0], [0, 1], [1, 1], [1, 0]])
    part = (np.abs(corners - random.uniform(0, 0.4, (4, 2))) * len(photo)).astype(np.float32)
    size = (side, side * 3 // 4)
    return cv2.warpPerspective(photo, cv2.getPerspectiveTransform(part, corners * np.float32(size)), size)


def write_batch(photos: Path, out: Path, kind: Kind, start: int) -> None:
    if "heic" in kind.formats:
        from pillow_heif import register_heif_opener

        register_heif_opener()
    classes, random = (
        photographs(photos, min(2 * kind.side, 256)),
        np.random.default_rng([kind.side, kind.count, start]),
    )
    for number in range(start, min(start + BATCH, kind.count)):
        label = number % kind.classes
        pair = divmod(label * 7, len(classes)) if kind.classes > 1 else random.integers(len(classes), size=2)
        chosen = [classes[each % len(classes)] for each in pair]
        first, second = (warped(each[random.integers(len(each))], kind.side, random) for each in chosen)
        pixels = cv2.addWeighted(first, 0.45, second, 0.55, 0)
        if kind.side > 1000:  # An enlarged photograph without grain would be unnaturally cheap to decode.
            pixels = cv2.add(pixels, random.integers(6, size=pixels.shape, dtype=np.uint8))
        branch = f"{label:011b}{number // kind.classes // 100:03b}"
        path = out.joinpath(*branch, f"class{label}", f"{number}.{kind.formats[number // 3 % len(kind.formats)]}")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, **OPTIONS[path.suffix[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(KINDS))
    given = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for name in given.names or KINDS:
            kind = KINDS[name]
            starts = range(0, kind.count, BATCH)
            for done in [pool.submit(write_batch, given.photos, given.out / name, kind, each) for each in starts]:
                done.result()


if __name__ == "__main__":
    main()
