"""Write real vectors for the search benchmarks. Random vectors say nothing about recall.

    python -m benchmarks.make_vectors PHOTOGRAPHS vectors.npy --rows 500000

It needs the `torch` extra. Each vector is one cell of MobileNetV4's last feature map (100 a picture at 320 px),
reduced to 128 dimensions by PCA and scaled to unit length. When the photographs run out it goes round again, with
a random crop and mirroring. It also writes vectors.queries.npy, from photographs that gave no stored vector.
"""

import argparse
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

MODEL = "mobilenetv4_conv_small.e2400_r224_in1k"
SIDE, CELLS, WIDTH = 320, 100, 128
QUERY_PICTURES, QUERIES, PCA_PICTURES = 100, 2000, 300


def pictures(paths: list[Path], random: np.random.Generator) -> Iterator[Image.Image]:
    """Each photograph whole, then cropped and mirrored variants without end."""
    for turn in itertools.count():
        for path in paths:
            picture = Image.open(path).convert("RGB")
            if turn:
                left, top, right, bottom = random.uniform(0, 0.25, 4) * np.tile(picture.size, 2)
                picture = picture.crop((left, top, picture.width - right, picture.height - bottom))
            picture = picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
            yield ImageOps.mirror(picture) if turn % 2 else picture


def cells(source: Iterable[Image.Image]) -> Iterator[NDArray]:
    """One (100, 960) float32 array a picture."""
    import timm
    import torch

    model = timm.create_model(MODEL, pretrained=True).eval().to(memory_format=torch.channels_last)
    mean, deviation = (np.array(model.pretrained_cfg[name], np.float32) for name in ("mean", "std"))
    for picture in source:
        pixels = (np.asarray(picture, np.float32) / 255 - mean) / deviation
        with torch.inference_mode():
            features = model.forward_features(torch.from_numpy(pixels[None]).permute(0, 3, 1, 2))
        yield features[0].flatten(1).T.numpy()


def unit(rows: NDArray) -> NDArray:
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def write_cells(source: Path, output: Path, rows: int) -> None:
    from sklearn.decomposition import PCA

    random = np.random.default_rng(0)
    paths = sorted(path for path in source.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg", ".png"})
    paths = [paths[place] for place in random.permutation(len(paths))]
    held = min(QUERY_PICTURES, len(paths) // 2)
    stream = cells(pictures(paths[held:], random))
    first = list(itertools.islice(stream, min(PCA_PICTURES, rows // CELLS + 2)))
    pca = PCA(WIDTH, svd_solver="covariance_eigh").fit(np.concatenate(first))
    vectors = np.lib.format.open_memmap(output, "w+", np.float32, (rows, WIDTH))
    for start, block in zip(range(0, rows, CELLS), itertools.chain(first, stream), strict=False):
        vectors[start : start + CELLS] = unit(pca.transform(block))[: rows - start]
    vectors.flush()
    others = np.concatenate(list(itertools.islice(cells(pictures(paths[:held], random)), held)))
    np.save(output.with_suffix(".queries.npy"), unit(pca.transform(random.permutation(others)[:QUERIES])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rows", type=int, default=500_000)
    write_cells(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
