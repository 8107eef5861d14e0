"""The classical descriptors beside scikit-image: their speed, and what the profiles built on them find.

python -m benchmarks.descriptors kernels PHOTOS     five descriptors on the same pixels, on one core
python -m benchmarks.descriptors classic PHOTOS     `imshard index --profile classic` beside a script
python -m benchmarks.descriptors shapes MPEG7       bull's-eye score through `imshard search`
python -m benchmarks.descriptors textures KTH_TIPS  accuracy across scales, beside plain LBP
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage import color, feature, filters, measure
from threadpoolctl import threadpool_limits

from benchmarks.measure import imshard, print_table, run, timed

Pixels = NDArray[np.uint8]
Features = NDArray[Any]


def plain_hsv(pixels: Pixels) -> Features:
    return np.histogramdd(color.rgb2hsv(pixels).reshape(-1, 3), bins=(12, 4, 4), range=[(0, 1)] * 3)[0].ravel()


def plain_lbp(grey: Pixels) -> Features:
    return np.bincount(feature.local_binary_pattern(grey, 8, 1, "uniform").astype(int).ravel(), minlength=10)


def plain_hog(grey: Pixels, *, cell: int = 8) -> Features:
    return feature.hog(grey, pixels_per_cell=(cell, cell), cells_per_block=(2, 2))


def plain_glcm(grey: Pixels) -> Features:
    matrix = feature.graycomatrix(grey // 8, [1], np.arange(4) * np.pi / 4, levels=32, symmetric=True, normed=True)
    names = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation")
    return np.concatenate([feature.graycoprops(matrix, name).ravel() for name in names])


def plain_hu(grey: Pixels) -> Features:
    mask = (grey >= filters.threshold_otsu(grey)).astype(float)
    return measure.moments_hu(measure.moments_normalized(measure.moments_central(mask)))


SAME_WORK: dict[str, tuple[dict[str, Any], Callable[[Pixels], Features]]] = {
    "hsv": ({}, plain_hsv),
    "lbp": ({"radii": [1]}, plain_lbp),
    "hog": ({"cell": 8}, plain_hog),
    "glcm": ({"distances": [1]}, plain_glcm),
    "hu": ({}, plain_hu),
}


def pictures(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def kernels(folder: Path, count: int = 512) -> None:
    import cv2

    from imshard.features import create_descriptor
    from imshard.images.decode import Picture

    cv2.setNumThreads(1)
    paths = pictures(folder)
    decoded = [Picture(path.read_bytes()) for path in paths[:: max(1, len(paths) // count)][:count]]
    times = {}
    for name, (options, plain) in SAME_WORK.items():
        descriptor = create_descriptor(name, options)
        pixels = np.stack([picture.view(*descriptor.view) for picture in decoded])
        batches = np.split(pixels, range(descriptor.batch, len(pixels), descriptor.batch))
        # Both sides warm up on a picture that is not timed, and each picture is timed once, so no cache helps.
        spare = pixels[:1, ::-1].copy()
        descriptor.describe(spare)
        plain(spare[0])
        seconds = [timed(partial(list, work))[0] for work in (map(plain, pixels), map(descriptor.describe, batches))]
        times[f"{name}, {descriptor.view.side} px"] = 1000 * np.array(seconds) / len(pixels)
    times["together"] = np.sum(list(times.values()), axis=0)
    print_table(
        [
            {"descriptor": name, "scikit-image, ms": theirs, "imshard, ms": ours, "ratio": theirs / ours}
            for name, (theirs, ours) in times.items()
        ]
    )


def describe_file(path: Path) -> Features:
    with Image.open(path) as image:
        small = image.convert("RGB").resize((128, 128))
    grey = np.asarray(small.convert("L"))
    blocks = [plain_hsv(np.asarray(small)), plain_lbp(grey), plain_hog(grey, cell=21), plain_glcm(grey), plain_hu(grey)]
    return np.concatenate(blocks)


def script(folder: Path) -> None:
    """A process a core, with the profile's own HOG cells, then PCA. It builds no index, clusters or thumbnails."""
    with Pool(len(os.sched_getaffinity(0))) as pool:
        features = np.stack(pool.map(describe_file, pictures(folder), chunksize=32))

    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize, scale

    with threadpool_limits(len(os.sched_getaffinity(0))), tempfile.TemporaryFile() as output:
        np.save(output, normalize(PCA(min(128, len(features))).fit_transform(scale(features).astype("f4"))))


def classic(folder: Path) -> None:
    count = len(pictures(folder))
    theirs = run(sys.executable, "-m", "benchmarks.descriptors", "script", folder).seconds
    with tempfile.TemporaryDirectory() as store:
        ours = imshard("index", folder, "--store", store, "--profile", "classic", "--no-prefect").seconds
    print_table(
        [
            {"whole process": name, "images": count, "seconds": took, "a second": count / took, "ratio": theirs / took}
            for name, took in (("scikit-image script", theirs), ("imshard index --profile classic", ours))
        ]
    )


def hit_rates(stored: Path, queries: Path, profile: str, k: int) -> dict[str, float]:
    """Results that share their query's folder, as a mean number a query, with re-ranking and without."""
    rates = {}
    with tempfile.TemporaryDirectory() as store:
        imshard("index", stored, "--store", store, "--profile", profile, "--no-prefect")
        for name, flags in (("", ()), (" --no-rerank", ("--no-rerank",))):
            rows = imshard("search", queries, "--store", store, "-k", k, *flags).records()
            hits = sum(Path(row["query"]).parent.name == Path(row["path"]).parent.name for row in rows)
            rates[f"imshard, {profile}{name}"] = hits / len(pictures(queries))
    return rates


def shapes(folder: Path) -> None:
    (size,) = set(Counter(path.parent for path in pictures(folder)).values())
    rates = hit_rates(folder, folder, "shapes", 2 * size)
    print_table([{"method": name, "bull's-eye": hits / size} for name, hits in rates.items()])


def plain_lbp_accuracy(stored: Path, queries: Path) -> float:
    def load(folder: Path) -> tuple[Features, Features]:
        paths = pictures(folder)
        counts = np.array([plain_lbp(np.asarray(Image.open(path).convert("L"))) for path in paths])
        return np.sqrt(counts / counts.sum(axis=1, keepdims=True)), np.array([path.parent.name for path in paths])

    (known, labels), (unknown, truth) = load(stored), load(queries)
    return float(np.mean(labels[(unknown @ known.T).argmax(axis=1)] == truth))


def textures(folder: Path) -> None:
    """Label each picture by its nearest neighbour among those of another scale."""
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for path in pictures(folder):
            copies = Path(scratch, re.findall(r"scale_\d+", path.name)[0], path.parent.name)
            copies.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copies)
        scales = sorted(Path(scratch).iterdir())
        for stored, queries in ((scales[0], scales[-1]), (scales[-1], scales[0])):
            row = {"train": stored.name, "test": queries.name, "plain LBP": plain_lbp_accuracy(stored, queries)}
            rows.append(row | hit_rates(stored, queries, "textures", 1))
    print_table(rows)


def main() -> None:
    commands = {command.__name__: command for command in (kernels, classic, script, shapes, textures)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        commands[arguments.command](arguments.folder)


if __name__ == "__main__":
    main()
