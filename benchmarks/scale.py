"""First runs and nights on small generated pictures in containers, with two workers on a separate scheduler.

The largest run is then replayed for more workers, with extraction slowed to what PHOTOS cost with each profile.
"""

import argparse
import pickle
import shutil
import tempfile
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import urlopen

import numpy as np
from PIL import Image

import imshard as library
from benchmarks.cluster import SIDE, draw_figures, separate_workers
from benchmarks.measure import imshard, print_table, timed
from benchmarks.searching import search_figures
from benchmarks.views import serving
from benchmarks.watched_cluster import Watched, peak_mb, watching

CONTAINER, NIGHTS, A_NIGHT = 100_000, 3, 100
SETTINGS = ("--set", "descriptors={pixels: {side: 8}}", "--set", "teacher={}")
ROUTES = ("facets", "images", "images?cluster=3", "map", "clusters", "outliers", "duplicates", "suggestions")
INDEX = ("imshard_flows.cli", "index", "--no-prefect", "--json")


def arrive(source: Path, night: int) -> Path:
    """Write new pictures as files, and a copy of a stored one in another format. Gives the copy's path."""
    new = draw_figures(source.parent / "new", A_NIGHT, seed=10**6 + night)
    for number, pixels in enumerate(np.fromfile(new, np.uint8, offset=16).reshape(-1, SIDE, SIDE)):
        Image.fromarray(pixels).save(source / f"night-{night}-{number}.png")
    stored = np.fromfile(source / "0000-idx3-ubyte", np.uint8, SIDE**2, offset=16 + night * SIDE**2)
    Image.fromarray(stored.reshape(SIDE, SIDE)).save(copy := source / f"copy-{night}.bmp")
    return copy


def first_run_and_nights(folder: Path, count: int) -> tuple[Watched, dict[str, Any]]:
    source, store = folder / "in", folder / "store"
    source.mkdir(parents=True)
    for number, start in enumerate(range(0, count, CONTAINER)):
        draw_figures(source / f"{number:04d}-idx3-ubyte", min(CONTAINER, count - start), seed=number)
    with separate_workers(2) as client, watching(client) as drive:
        first = drive(*INDEX, source, "--store", store, *SETTINGS)
        (folder / "first.pickle").write_bytes(pickle.dumps(first))
        quiet, nights, copies = drive(*INDEX, "--store", store), [], []
        for night in range(NIGHTS):
            copies.append(str(arrive(source, night)))
            nights.append(drive(*INDEX, "--store", store))
    (folder / "nights.pickle").write_bytes(pickle.dumps(nights))
    collection = library.open(store)
    size, grouped = collection.status()["bytes"], collection.duplicates()["path"].to_pylist()
    return first, {
        "first run, s": first.seconds,
        "its driver, MB": first.driver_mb,
        "its largest worker, MB": first.worker_mb,
        "store, MB": size / 1e6,
        "no change, s": quiet.seconds,
        "night, s": median(each.seconds for each in nights),
        "night without the scan, s": median(each.seconds - each.summary["stages"]["scan"] for each in nights),
        "its driver, most MB": max(each.driver_mb for each in nights),
        "its largest worker, most MB": max(each.worker_mb for each in nights),
        "most read, MB": max(each.read.total() for each in nights) / 1e6,
        "most read, % of the store": 100 * max(each.read.total() for each in nights) / size,
        f"copies found, of {NIGHTS}": sum(copy in grouped for copy in copies),
    }


def readers(folder: Path) -> None:
    store, copy = folder / "store", folder / "in/copy-0.bmp"
    commands = {
        "export --vectors": ["export", folder / "all.parquet", "--vectors"],
        "search --where": ["search", copy, "--where", "cluster = 3"],
        "duplicates": ["duplicates"],
        "report": ["report", folder / "report.html"],
    }
    done = {name: imshard(*words, "--store", store) for name, words in commands.items()}
    rows = [{"command": name, "seconds": each.seconds, "MB": each.own_mb} for name, each in done.items()]
    with serving(store) as (host, process):
        seconds, _ = timed(lambda: [urlopen(f"http://{host}/api/{route}").read() for route in ROUTES])
        print_table(
            [*rows, {"command": "serve, a first request of each kind", "seconds": seconds, "MB": peak_mb(process)}]
        )


def searches(folder: Path) -> None:
    """With figures that the store does not have."""
    figures = np.fromfile(draw_figures(folder / "new", 1500, seed=10**7), np.uint8, offset=16).reshape(-1, SIDE, SIDE)
    embedder = library.open(folder / "store")._embedder
    search_figures(folder / "store", embedder.embed(list(embedder.queries(list(figures))))[1])


def extraction_cost(photos: Path, store: Path, profile: str) -> float:
    """Seconds of one worker for each photograph."""
    with separate_workers(2) as client, watching(client) as drive:
        done = drive(*INDEX, photos, "--store", store, "--profile", profile, "--set", "teacher={}")
    return done.recording.work()["extract"] / done.summary["indexed"]


def replays(first: Watched, costs: dict[str, float]) -> None:
    recording, images, rows = first.recording, first.summary["indexed"], []
    for name, cost in {"as recorded": recording.work()["extract"] / images, **costs}.items():
        slowed = {"extract": cost * images / recording.work()["extract"]}
        seconds = {count: recording.replay(count, slowed).total() for count in (1, 2, 20, 200)}
        timed = {f"{count} workers, s": each for count, each in seconds.items()}
        rows.append({"extraction": name, "ms an image": 1e3 * cost, **timed, "speed-up": seconds[1] / seconds[200]})
        rows[-1]["with the scheduler's time"] = seconds[1] / recording.replay(200, slowed, scheduler=True).total()
    print_table(rows)
    spread, work = recording.replay(200, slowed), recording.work()
    print_table(
        [
            {"tasks": kind, "as recorded, core-s": float(work[kind]), "on 200 workers, s": seconds}
            for kind, seconds in spread.most_common(10)
        ]
    )
    driver, scheduler = np.ptp(recording.clocks[:, 1:], axis=0)
    totals = {"tasks": len(recording.tasks), "their core-s": float(work.total())}
    print_table([totals | {"driver's core-s": driver, "scheduler's core-s": scheduler}])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 10_000_000])
    parser.add_argument("--profiles", nargs="*", default=["fast", "balanced"])
    parser.add_argument("--keep", type=Path, help="leave the stores and the recordings in this new folder")
    arguments = parser.parse_args()
    folder = arguments.keep or Path(tempfile.mkdtemp())
    try:
        runs = {count: first_run_and_nights(folder / str(count), count) for count in arguments.sizes}
        first, figures = runs[arguments.sizes[-1]]
        print_table([{"images": name} | {f"{n:,}": each[name] for n, (_, each) in runs.items()} for name in figures])
        readers(folder / str(arguments.sizes[-1]))
        searches(folder / str(arguments.sizes[-1]))
        replays(first, {name: extraction_cost(arguments.photos, folder / name, name) for name in arguments.profiles})
    finally:
        if not arguments.keep:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
