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


def paired_by_imshard(folder: Path, paths: list[Path]) -> NDArray[np.bool_]:
    with tempfile.TemporaryDirectory() as store:
        index(folder, store)
        found = {row["path"]: str(row["group"]) for row in imshard("duplicates", "--store", store).records()}
    groups = np.array([found.get(str(path), str(path)) for path in paths])
    return groups[:, None] == groups


def paired_by_hash(paths: list[Path]) -> NDArray[np.bool_]:
    bits = np.array([imagehash.phash(Image.open(path)).hash.ravel() for path in paths], np.float32)
    return bits @ (1 - bits).T + (1 - bits) @ bits.T <= HASH_DISTANCE


def quality(paths: list[Path], paired: NDArray[np.bool_]) -> dict[str, float]:
    """Score an (n, n) mask of the pairs that a method calls duplicates."""
    families = np.array([str(path if path.parent.name == "others" else path.parent) for path in paths])
    related = (families[:, None] == families) & ~np.eye(len(paths), dtype=np.bool_)
    originals = [path.name == "original.jpg" for path in paths]
    return {
        "copies with their original": float(paired[originals][related[originals]].mean()),
        "precision of pairs": float(related[np.triu(paired, 1)].mean()),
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
            "imshard": paired_by_imshard(folder, paths),
            f"pHash, distance {HASH_DISTANCE}": paired_by_hash(paths),
        }
        rows += [{"edits": folder.name, "method": name} | quality(paths, paired) for name, paired in methods.items()]
    print_table(rows)
    print_table([overhead(folder, arguments.repeats) for folder in arguments.plain])


if __name__ == "__main__":
    main()
