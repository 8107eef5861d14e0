"""Error rates and speed on irises and faces.

    python -m benchmarks.identities --eyes FOLDER --faces FOLDER

Each folder holds one folder an identity. The first half of a person's faces are enrolled, and the rest are searched.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.measure import imshard, print_table, timed
from imshard.features import create_descriptor
from imshard.features.identities.unwrapping import ANGLES
from imshard.images.decode import Picture
from imshard.recognition.identities.hamming import TURN, distances

_RATES = ("eer", "decidability", "top_match", "threshold", "false_match_rate", "false_non_match_rate")


def verification(store: Path, *names: str) -> dict[str, Any]:
    (report,) = imshard("evaluate", "--store", store).records()
    return {name: report[name] for name in (*_RATES, *names)}


def irises(eyes: Path, scratch: Path) -> None:
    rows = []
    for code in ("iris_phase", "iris_dct"):
        store, chosen = scratch / code, f"descriptors={code},iris_gabor"
        options = ("--profile", "iris", "--set", chosen, "--labels", "folders", "--workers", 1, "--no-prefect")
        run = imshard("index", eyes, "--store", store, *options)
        (summary,) = run.records()
        enrolled = {"enrolled": summary["indexed"], "failed": summary["failed"]}
        speed = {"images/s, whole command, 1 worker": summary["listed"] / run.seconds}
        rows.append({"code": code, **enrolled, **speed, **verification(store, "impostor_mean_unrotated")})
    print_table(rows)


def comparisons(eyes: Path) -> None:
    descriptor = create_descriptor("iris_phase")
    files = sorted(eyes.glob("*/*"))[:32]
    queries = descriptor.describe(np.stack([descriptor.prepare(Picture(file.read_bytes())) for file in files]))
    gallery = np.resize(queries, (100_000, queries.shape[1]))
    rows = []
    for name, compare, codes, among in (
        ("imshard, one query", distances, queries[:1], gallery),
        (f"imshard, {len(queries)} queries", distances, queries, gallery[:20_000]),
        ("NumPy, one query", numpy_distances, queries[:1], gallery[:5000]),
    ):
        compare(codes, among[:1])
        seconds, _ = timed(lambda compare=compare, codes=codes, among=among: compare(codes, among), repeats=3)
        rows.append({"matcher": name, "comparisons/s, 1 core": len(codes) * len(among) / seconds})
    print_table(rows)


def numpy_distances(query: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """The same rotations and masks, without the normalisation."""
    planes, least = gallery.reshape(len(gallery), -1, ANGLES).view(np.uint64), np.ones(len(gallery))
    for step in range(-TURN, TURN + 1):
        turned = np.roll(query.reshape(-1, ANGLES), step, axis=1).view(np.uint64)
        valid = planes[:, -1:] & turned[-1]
        differing = np.bitwise_count((planes[:, :-1] ^ turned[:-1]) & valid).sum(axis=(1, 2))
        least = np.minimum(least, differing / np.bitwise_count(valid).sum(axis=(1, 2)) / (len(turned) - 1))
    return least


def faces(folder: Path, scratch: Path) -> None:
    for person in sorted(each for each in folder.iterdir() if each.is_dir()):
        files = sorted(person.iterdir())
        for number, file in enumerate(files):
            target = scratch / ("enrolled" if number < len(files) // 2 else "probes") / person.name
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    store, rows = scratch / "faces", []
    for name, labels in (("imshard, no labels", ()), ("imshard, labels", ("--labels", "folders"))):
        imshard("index", scratch / "enrolled", "--store", store, "--profile", "faces", "--no-prefect", *labels)
        found = imshard("search", scratch / "probes", "-k", 1, "--store", store).records()
        right = [Path(row["query"]).parent.name == Path(row["path"]).parent.name for row in found]
        rows.append({"method": name, "accuracy": float(np.mean(right)), **(verification(store) if labels else {})})
    print_table([*rows, {"method": "scikit-learn Fisherfaces", "accuracy": plain_fisherfaces(scratch)}])


def plain_fisherfaces(scratch: Path) -> float:
    def load(part: str) -> tuple[np.ndarray, list[str]]:
        files = sorted((scratch / part).glob("*/*"))
        pixels = [Picture(file.read_bytes()).view(64, False).ravel() / 255 for file in files]
        return np.stack(pixels), [file.parent.name for file in files]

    model = make_pipeline(PCA(0.9), LinearDiscriminantAnalysis(), KNeighborsClassifier(1, metric="cosine"))
    return float(model.fit(*load("enrolled")).score(*load("probes")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eyes", type=Path)
    parser.add_argument("--faces", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.eyes:
            irises(arguments.eyes, Path(scratch))
            comparisons(arguments.eyes)
        if arguments.faces:
            faces(arguments.faces, Path(scratch))


if __name__ == "__main__":
    main()
