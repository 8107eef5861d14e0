"""Nightly runs: the cost of no change and of a small one, scanning a million files, and kills at random moments."""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import imshard as library
from benchmarks.measure import IMSHARD, imshard, print_table, run
from imshard.store.files import Store
from imshard.store.rows import gather_rows
from imshard.store.selection import Selection
from imshard.store.snapshots import latest_snapshot, read_manifest

# Stops the run where extraction would begin, so that the files can be empty.
PLAN_ONLY = """
import sys, imshard
def wrap(stage):
    return stage if stage.__name__ == "scan" else lambda job, draft: sys.exit(0)
imshard.index(sys.argv[1], store=sys.argv[2], profile="fast", wrap=wrap)
"""


def nights(arguments: argparse.Namespace, scratch: Path) -> None:
    store = arguments.keep or scratch / "store"
    options = ["--store", store, "--profile", arguments.profile, "--no-prefect"]
    full = imshard("index", *arguments.photos, *options)
    unchanged = median(imshard("index", *options).seconds for _ in range(3))
    copy = shutil.copytree(store, scratch / "copy")
    added = imshard("index", arguments.added, "--store", copy, "--no-prefect")
    rows = [{"run": "no change", "seconds": unchanged, "share of full": unchanged / full.seconds}]
    for name, done in {"full build": full, "added": added}.items():
        (summary,) = done.records()
        stages = " ".join(f"{stage} {seconds:.1f}" for stage, seconds in summary["stages"].items())
        memory = {"driver MB": done.own_mb, "largest child MB": done.largest_child_mb}
        share = done.seconds / full.seconds
        rows.append(
            {
                "run": name,
                "seconds": done.seconds,
                "share of full": share,
                "decoded": summary["decoded"],
                **memory,
                "stages": stages,
            }
        )
    print_table(rows)


def scan(arguments: argparse.Namespace, scratch: Path) -> None:
    for number in range(arguments.files):
        folder = scratch / f"photographs/{number // 100_000:02d}/{number // 1000:04d}"
        if number % 1000 == 0:
            folder.mkdir(parents=True)
        (folder / f"IMG_{number:08d}.jpg").open("x").close()
    done = run(sys.executable, "-c", PLAN_ONLY, scratch / "photographs", scratch / "store")
    print_table([{"files": arguments.files, "seconds": done.seconds, "driver MB": done.own_mb}])


def stored(location: Path) -> tuple[list, bytes]:
    """Every image's path and id, and its features."""
    store = Store(str(location))
    manifest = read_manifest(store, latest_snapshot(store))
    rows = gather_rows(store, manifest.segments, ["path", "id"]).sort_by("path")
    features = Selection.of(
        store, manifest.segments, [each.key for each in manifest.descriptors], np.asarray(rows["place"])
    )
    return rows.drop_columns("place").to_pylist(), features().tobytes()


def kills(arguments: argparse.Namespace, scratch: Path) -> None:
    """Each round adds `photos` to a store of `base`, and kills the driver, a worker or all of them."""
    options = ["--profile", "fast", "--no-prefect", "--set", "shard_size=64"]
    imshard("index", arguments.base, "--store", scratch / "base", *options)
    clean = shutil.copytree(scratch / "base", scratch / "clean")
    seconds = imshard("index", arguments.photos, "--store", clean, *options).seconds
    before, after = stored(scratch / "base"), stored(clean)
    chance = random.Random(0)
    tally = dict.fromkeys(["kills", "store whole", "rerun equals clean run", "reruns that reused shards"], 0)
    while tally["kills"] < arguments.kills:
        shutil.rmtree(scratch / "store", ignore_errors=True)
        store = shutil.copytree(scratch / "base", scratch / "store")
        command = [*IMSHARD, "index", arguments.photos, "--store", store, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            time.sleep(chance.uniform(0, seconds))
            if process.poll() is not None:
                continue
            driver = psutil.Process(process.pid)
            workers = driver.children()
            for victim in chance.choice([[driver], [driver, *workers], workers[:1] or [driver]]):
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
        tally["kills"] += 1
        tally["store whole"] += stored(store) in (before, after) and not library.check(store).damaged
        tally["reruns that reused shards"] += (
            imshard("index", arguments.photos, "--store", store, *options).records()[0]["resumed"] > 0
        )
        tally["rerun equals clean run"] += stored(store) == after and not library.check(store).damaged
    print_table([tally])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {measure.__name__: commands.add_parser(measure.__name__) for measure in (nights, scan, kills)}
    for measure in (nights, scan, kills):
        parsers[measure.__name__].set_defaults(measure=measure)
    parsers["nights"].add_argument("photos", type=Path, nargs="+")
    parsers["nights"].add_argument("--added", type=Path, required=True, help="a hundredth as many pictures")
    parsers["nights"].add_argument("--profile", default="balanced")
    parsers["nights"].add_argument("--keep", type=Path, help="build the store here and leave it")
    parsers["scan"].add_argument("--files", type=int, default=1_000_000)
    parsers["kills"].add_argument("base", type=Path)
    parsers["kills"].add_argument("photos", type=Path)
    parsers["kills"].add_argument("--kills", type=int, default=50)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.measure(arguments, Path(scratch))


if __name__ == "__main__":
    main()
