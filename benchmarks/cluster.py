"""How a run grows with workers and with images.

python -m benchmarks.cluster workers PHOTOS     extraction with two workers against one
python -m benchmarks.cluster costs              what a shard and an image cost the driver and the store
"""

import argparse
import resource
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.measure import Finished, imshard, print_table

if TYPE_CHECKING:
    from distributed import Client

SIDE = 28


@contextmanager
def separate_workers(count: int) -> Iterator["Client"]:
    """A scheduler in this process and workers in their own, so that the driver's figures are the driver's alone."""
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=count, threads_per_worker=1, memory_limit=0, **loopback) as cluster:
        yield Client(cluster)


def draw_figures(path: Path, count: int) -> Path:
    """An IDX file of distinct grey figures, each one of 64 smooth shapes blended with a shape of its own."""
    random = np.random.default_rng(0)
    bumps = np.exp(-0.5 * ((np.arange(SIDE)[:, None] - np.linspace(4, SIDE - 5, 7)) / 2) ** 2).astype(np.float32)
    kinds = random.standard_normal((64, 7, 7), np.float32)
    with path.open("wb") as file:
        file.write(struct.pack(">4I", 0x803, count, SIDE, SIDE))
        for start in range(0, count, 1 << 14):
            length = min(1 << 14, count - start)
            cells = kinds[random.integers(64, size=length)] + 0.7 * random.standard_normal((length, 7, 7), np.float32)
            file.write(np.clip(160 * (bumps @ cells @ bumps.T), 0, 255).astype(np.uint8).tobytes())
    return path


def index(source: Path, store: Path, *flags: object) -> Finished:
    return imshard("index", source, "--store", store, "--no-prefect", *flags)


def compare_workers(folder: Path, photos: Path, profile: str) -> None:
    def extraction(count: int, kind: str, *flags: object) -> dict[str, Any]:
        only = ("--set", "duplicates.find=false", "--set", "outliers.method=null")
        (summary,) = index(photos, folder / f"{kind}-{count}", "--profile", profile, *only, *flags).records()
        seconds = summary["stages"]["extract"]
        return {
            "workers": f"{count}, {kind}",
            "extraction, s": seconds,
            "images a second": summary["decoded"] / seconds,
        }

    rows = [extraction(count, "local", "--workers", count) for count in (1, 2)]
    for count in (1, 2):
        with separate_workers(count) as client:
            rows.append(extraction(count, "on a scheduler", "--scheduler", client.scheduler.address))
    for one, two in (rows[:2], rows[2:]):
        two["speed-up"] = one["extraction, s"] / two["extraction, s"]
    print_table(rows)


def unit_costs(folder: Path, count: int, workers: int, profile: str) -> None:
    """Slopes between runs that differ only in their number of shards, or only in their number of images."""

    def cpu_seconds() -> np.ndarray:
        """Of the drivers that have ended, and of the scheduler's thread."""
        return np.array(
            [sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), client.run_on_scheduler(time.thread_time)]
        )

    def measure(images: int, shard_size: int) -> np.ndarray:
        name = f"{images}-{shard_size}"
        source, store = draw_figures(folder / f"{name}-idx3-ubyte", images), folder / name
        before = cpu_seconds()
        run = index(source, store, "--profile", profile, "--set", f"shard_size={shard_size}", "--scheduler", address)
        driver, scheduler = cpu_seconds() - before
        sizes = [file.stat().st_size for file in store.rglob("*") if file.is_file()]
        shards = len(list(store.glob("segments/*/done.json")))
        return np.array([images, shards, 1e3 * driver, 1e3 * scheduler, 1e6 * run.own_mb, len(sizes), sum(sizes)])

    with separate_workers(workers) as client:
        address = client.scheduler.address
        base, finer, larger = (
            measure(count // 4, 1024),
            measure(count // 4, max(1, count // 1200)),
            measure(count, 1024),
        )
    steps = np.array([finer - base, larger - base])
    names = ("driver CPU, ms", "scheduler CPU, ms", "driver memory, bytes", "files", "store, bytes")
    slopes = np.linalg.solve(steps[:, :2], steps[:, 2:]).tolist()
    print_table(
        [
            {"each": unit} | dict(zip(names, row, strict=True))
            for unit, row in zip(("image", "shard"), slopes, strict=True)
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    two = commands.add_parser("workers")
    two.add_argument("photos", type=Path)
    two.add_argument("--profile", default="fast")
    two.set_defaults(work=compare_workers)
    costs = commands.add_parser("costs")
    costs.add_argument("--count", type=int, default=100_000)
    costs.add_argument("--workers", type=int, default=2)
    costs.add_argument("--profile", default="glyphs")
    costs.set_defaults(work=unit_costs)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        options.pop("work")(Path(folder), **options)


if __name__ == "__main__":
    main()
