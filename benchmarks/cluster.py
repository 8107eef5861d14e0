"""Extraction with two workers against one."""

import argparse
import struct
import tempfile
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


def draw_figures(path: Path, count: int, seed: int = 0) -> Path:
    """An IDX file of distinct grey figures, each one of 64 smooth shapes blended with a shape of its own."""
    random = np.random.default_rng([seed, 1])
    bumps = np.exp(-0.5 * ((np.arange(SIDE)[:, None] - np.linspace(4, SIDE - 5, 7)) / 2) ** 2).astype(np.float32)
    kinds = np.random.default_rng(0).standard_normal((64, 7, 7), np.float32)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--profile", default="fast")
    with tempfile.TemporaryDirectory() as folder:
        compare_workers(Path(folder), **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
