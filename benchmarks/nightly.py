"""Nightly runs: the cost of no change and of a small one, and scanning a million files."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import imshard, print_table, run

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {measure.__name__: commands.add_parser(measure.__name__) for measure in (nights, scan)}
    for measure in (nights, scan):
        parsers[measure.__name__].set_defaults(measure=measure)
    parsers["nights"].add_argument("photos", type=Path, nargs="+")
    parsers["nights"].add_argument("--added", type=Path, required=True, help="a hundredth as many pictures")
    parsers["nights"].add_argument("--profile", default="balanced")
    parsers["nights"].add_argument("--keep", type=Path, help="build the store here and leave it")
    parsers["scan"].add_argument("--files", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.measure(arguments, Path(scratch))


if __name__ == "__main__":
    main()
