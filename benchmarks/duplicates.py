"""Duplicate groups against known edits, beside a perceptual hash, and what finding them adds to a run.

    python -m benchmarks.duplicates --edits EDITS... --plain PHOTOS...

In each EDITS folder, `others/` holds unrelated pictures, and every other folder an `original.jpg` and its copies.
Each PHOTOS folder is a collection with few copies. The peer needs the ImageHash package.
"""

import argparse
import tempfile
from pathlib import Path

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmarks.measure import imshard, print_table

HASH_DISTANCE = 10

WITHOUT = ("--set", "duplicates.find=false", "--set", "outliers.method=null")
"""Turns off the neighbour graph too, so that it counts as part of the stage."""


def index(folder: Path, store: str, *options: str) -> float:
    return imshard("index", folder, "--store", store, "--profile", "fast", "--no-prefect", *options).seconds


def by_imshard(folder: Path, paths: list[Path]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as store:
        index(folder, store)
        found = {row["path"]: row for row in imshard("duplicates", "--store", store).records()}
    rows = [found.get(str(path), {"group": path, "keep": True}) for path in paths]
    groups = np.array([str(row["group"]) for row in rows])
    return quality(paths, groups[:, None] == groups, np.array([row["keep"] for row in rows]))


def by_hash(paths: list[Path]) -> dict[str, float]:
    """It names no image to keep, so the usual rule stands in: most pixels, then the largest file."""
    bits = np.array([imagehash.phash(Image.open(path)).hash.ravel() for path in paths], np.float32)
    paired = bits @ (1 - bits).T + (1 - bits) @ bits.T <= HASH_DISTANCE
    merit = np.lexsort(np.array([(path.stat().st_size, np.prod(Image.open(path).size)) for path in paths]).T).argsort()
    return quality(paths, paired, (paired * merit).max(axis=1) == merit)


def quality(paths: list[Path], paired: NDArray[np.bool_], kept: NDArray[np.bool_]) -> dict[str, float]:
    """Score an (n, n) mask of the pairs that a method calls duplicates, and an (n,) mask of what it keeps."""
    families = np.array([str(path if path.parent.name == "others" else path.parent) for path in paths])
    related = (families[:, None] == families) & ~np.eye(len(paths), dtype=np.bool_)
    originals = [path.name == "original.jpg" for path in paths]
    contents = [path.read_bytes() for path in paths]
    surviving = {content for content, keep in zip(contents, kept, strict=True) if keep}
    return {
        "copies with their original": float(paired[originals][related[originals]].mean()),
        "precision of pairs": float(related[np.triu(paired, 1)].mean()),
        "original kept": float(np.mean([contents[row] in surviving for row in np.flatnonzero(originals)])),
    }


def overhead(folder: Path, repeats: int) -> dict[str, object]:
    seconds = {"false": float("inf"), "true": float("inf")}
    for find in list(seconds) * repeats:
        with tempfile.TemporaryDirectory() as store:
            seconds[find] = min(seconds[find], index(folder, store, *(() if find == "true" else WITHOUT)))
    added = 100 * (seconds["true"] / seconds["false"] - 1)
    return {"collection": folder.name, "without, s": seconds["false"], "with, s": seconds["true"], "added, %": added}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edits", type=Path, nargs="+", required=True)
    parser.add_argument("--plain", type=Path, nargs="+", required=True)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()

    rows = []
    for folder in map(Path.resolve, arguments.edits):
        paths = sorted(folder.rglob("*.jpg"))
        methods = {
            "imshard": by_imshard(folder, paths),
            f"pHash, distance {HASH_DISTANCE}": by_hash(paths),
        }
        rows += [{"edits": folder.name, "method": name} | figures for name, figures in methods.items()]
    print_table(rows)
    print_table([overhead(folder, arguments.repeats) for folder in arguments.plain])


if __name__ == "__main__":
    main()
