"""Classification through the command line: accuracy, calibration, time and memory.

python -m benchmarks.classification fashion FOLDER     # the four IDX files of Fashion-MNIST
python -m benchmarks.classification mnist FOLDER       # those of MNIST
python -m benchmarks.classification caltech FOLDER     # a folder a class; the first five files of each are labelled
python -m benchmarks.classification large              # 2,000,000 vectors, on two workers of 1.5 GB
python -m benchmarks.classification large --rows 1000000 --classes 2000
"""

import argparse
import csv
import gzip
import struct
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks.measure import Finished, imshard, print_table, timed
from imshard.learn.supervised.report import calibration_bins, calibration_error

IMAGES, LABELS = "{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz"
WIDTH, WORKER_BYTES = 128, 1_500_000_000


def scored(predictions: list[dict[str, Any]], truth: list[str]) -> dict[str, Any]:
    right = np.array([each["best"] for each in predictions]) == np.array(truth)
    confidence = np.array([each["confidence"] for each in predictions])
    return {
        "accuracy": f"{right.mean():.4f}",
        "calibration error": calibration_error(calibration_bins(confidence, right)),
        "abstained": float(np.mean([each["label"] is None for each in predictions])),
    }


def print_members(trained: Finished) -> None:
    (report,) = trained.records()
    count, accuracy = report["held_out"], report["accuracy"]
    rows = {each["name"]: each["accuracy"] for each in report["members"]} | {"ensemble": accuracy}
    noise = (accuracy * (1 - accuracy) / count) ** 0.5
    print_table(
        [{"held out": count, **{name: f"{value:.4f}" for name, value in rows.items()}, "standard error": noise}]
    )


def read_idx(folder: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    images, labels = (gzip.decompress((folder / name.format(part)).read_bytes()) for name in (IMAGES, LABELS))
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def shortened(folder: Path, count: int, scratch: Path) -> Path:
    for part in ("train", "t10k"):
        images, labels = (array[:count] for array in read_idx(folder, part))
        for name, magic, array in ((IMAGES, 0x803, images), (LABELS, 0x801, labels)):
            header = struct.pack(f">{array.ndim + 1}I", magic, *array.shape)
            (scratch / name.format(part)).write_bytes(gzip.compress(header + array.tobytes(), 1))
    return scratch


def hog_and_svc(folder: Path) -> float:
    """The plain method's accuracy: HOG and pixels, PCA to 256, and an RBF SVC."""
    from skimage.feature import hog
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    def described(part: str) -> tuple[NDArray, NDArray]:
        images, labels = read_idx(folder, part)
        edges = [hog(image, pixels_per_cell=(4, 4), cells_per_block=(2, 2)) for image in images]
        return np.hstack([edges, images.reshape(len(images), -1) / 255]).astype(np.float32), labels

    return float(make_pipeline(PCA(256), SVC(C=10)).fit(*described("train")).score(*described("t10k")))


def glyphs(options: argparse.Namespace, scratch: Path) -> None:
    folder = shortened(options.folder, options.limit, scratch) if options.limit else options.folder
    store = ("--store", scratch / "store")
    indexed = imshard("index", folder / IMAGES.format("train"), "--profile", "glyphs", *store, *options.flags)
    trained = imshard("train", *store, *options.flags)
    predicted = imshard("predict", folder / IMAGES.format("t10k"), *store)
    labels, predictions = read_idx(folder, "t10k")[1], predicted.records()
    truth = [str(labels[int(each["path"].rpartition("#")[2])]) for each in predictions]
    times = {"index, s": indexed.seconds, "train, s": trained.seconds, "predict, s": predicted.seconds}
    rows = [{"method": "imshard", **scored(predictions, truth), **times, "total, s": sum(times.values())}]
    if not options.no_baseline:
        seconds, accuracy = timed(lambda: hog_and_svc(folder))
        rows[0]["share of baseline's time"] = sum(times.values()) / seconds
        rows.append({"method": "HOG and SVC", "accuracy": f"{accuracy:.4f}", "total, s": seconds})
    print_table(rows)
    print_members(trained)


def caltech(options: argparse.Namespace, scratch: Path) -> None:
    classes = [folder for folder in sorted(options.folder.absolute().iterdir()) if folder.is_dir()][: options.limit]
    labelled = {str(file): folder.name for folder in classes for file in sorted(folder.iterdir())[:5]}
    with (scratch / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *labelled.items()])
    for profile in options.profiles:
        store = ("--store", scratch / profile)
        indexed = imshard("index", *classes, "--profile", profile, *store, *options.flags)
        trained = imshard("train", "--labels", scratch / "labels.csv", *store, *options.flags)
        tested = [each for each in imshard("predict", *store).records() if each["path"] not in labelled]
        figures = scored(tested, [Path(each["path"]).parent.name for each in tested])
        times = {"index, s": indexed.seconds, "train, s": trained.seconds}
        print_table([{"profile": profile, "labelled": len(labelled), "tested": len(tested), **figures, **times}])
        print_members(trained)


def write_vectors(file: Path, count: int, classes: int) -> None:
    """Unit vectors sorted by class. A class is eight overlapping clouds, so no linear rule is enough."""
    random = np.random.default_rng(0)
    centres = 0.35 * random.standard_normal((classes, 8, WIDTH), np.float32)
    schema = pa.schema([("path", pa.string()), ("label", pa.string()), ("vector", pa.list_(pa.float32(), WIDTH))])
    with pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for numbers in np.array_split(np.arange(count), max(1, count // 8192)):
            labels = numbers * classes // count
            rows = centres[labels, random.integers(8, size=len(labels))]
            rows += random.standard_normal(rows.shape, np.float32)
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
            vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH)
            writer.write_table(pa.table([numbers.astype(str), labels.astype(str), vectors], schema=schema))


def large(options: argparse.Namespace, scratch: Path) -> None:
    from distributed import LocalCluster

    write_vectors(scratch / "vectors.parquet", options.rows, options.classes)
    store = ("--store", scratch / "store", *options.flags)
    unneeded = ("duplicates.find=false", "outliers.method=null", "clusters.k=16", "shard_size=8192")
    indexed = imshard("index", scratch / "vectors.parquet", *store, *(f"--set={each}" for each in unneeded))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=WORKER_BYTES, **loopback) as cluster:
        workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
        sizes, done = [0], threading.Event()

        def watch() -> None:
            while not done.wait(0.05):
                sizes.extend(worker.memory_info().rss for worker in workers)

        threading.Thread(target=watch, daemon=True).start()
        trained = imshard("train", *store, "--scheduler", cluster.scheduler_address)
        done.set()
        restarted = sum(not worker.is_running() for worker in workers)
    memory = {"largest worker, MB": max(sizes) / 1e6, "driver, MB": trained.own_mb, "workers restarted": restarted}
    print_table([{"rows": options.rows, "index, s": indexed.seconds, "train, s": trained.seconds, **memory}])
    print_members(trained)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for name, work in {"fashion": glyphs, "mnist": glyphs, "caltech": caltech, "large": large}.items():
        command = commands.add_parser(name)
        command.set_defaults(work=work)
        command.add_argument("--no-prefect", dest="flags", action="store_const", const=["--no-prefect"], default=[])
        if work is large:
            command.add_argument("--rows", type=int, default=2_000_000)
            command.add_argument("--classes", type=int, default=20)
            continue
        command.add_argument("folder", type=Path)
        command.add_argument("--limit", type=int, help="Use only so many images, or for caltech so many classes.")
        if work is glyphs:
            command.add_argument("--no-baseline", action="store_true")
        else:
            command.add_argument("--profiles", nargs="+", default=["balanced", "best"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.work(options, Path(scratch))


if __name__ == "__main__":
    main()
