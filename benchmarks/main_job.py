"""`imshard index` and `imshard search` beside the PyTorch recipe: whole processes, on the same cores."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.measure import IMSHARD, Finished, imshard, print_table, run
from imshard.execution.sandbox import SANDBOX_ENVIRONMENT
from imshard.search.metrics import count_relevant, score_rankings

K = 100


def recipe(photos: Path, out: Path, model: str, *options: object) -> Finished:
    return run(sys.executable, "-m", "benchmarks.recipe", photos, out, "--model", model, *options)


def rate(finished: Finished) -> float:
    return finished.records()[0]["indexed"] / finished.seconds


def speed(arguments: argparse.Namespace, scratch: Path) -> None:
    if arguments.recipe_sample:  # Its start-up and its fitting are then left out, in its favour.
        sampled = {"mobilenet": arguments.recipe_sample, "dinov2": arguments.recipe_sample // 50}
        done = {
            model: recipe(arguments.photos, scratch / model, model, "--limit", count)
            for model, count in sampled.items()
        }
        rates = {model: sampled[model] / each.records()[0]["extraction_seconds"] for model, each in done.items()}
        rows = [
            {"run": f"recipe, {model}: extraction of {sampled[model]:,}", "images a second": rates[model]}
            for model in rates
        ]
    else:
        peer = recipe(arguments.photos, scratch / "recipe", arguments.model)
        rates = {arguments.model: rate(peer)}
        rows = [{"run": f"recipe, {arguments.model}", "seconds": peer.seconds, "images a second": rate(peer)}]
    runs = {profile: ["--profile", profile, "--no-prefect"] for profile in arguments.profiles}
    if arguments.prefect:
        imshard("demo", "--folder", scratch / "demo")  # Prefect's first run creates its database.
        runs[f"{arguments.profiles[0]}, with Prefect"] = ["--profile", arguments.profiles[0]]
    for number, (name, options) in enumerate(runs.items()):
        store = scratch / str(number)
        ours = imshard("index", arguments.photos, "--store", store, *options)
        (summary,) = ours.records()
        stored = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
        rows.append(
            {
                "run": name,
                "seconds": ours.seconds,
                "images a second": rate(ours),
                "x recipe": rate(ours) / rates[arguments.model],
                "driver MB": ours.own_mb,
                "largest child MB": ours.largest_child_mb,
                "bytes an image": stored // summary["indexed"],
                "stages": " ".join(f"{stage} {seconds:.1f}" for stage, seconds in summary["stages"].items()),
            }
        )
    if not arguments.prefect:
        print_table(rows)
        return
    least = floor(arguments.photos)
    stages = " ".join(f"{stage} {seconds:.1f}" for stage, seconds in least.records()[0]["stages"].items())
    figures = {"seconds": least.seconds, "images a second": rate(least), "x recipe": rate(least) / rates["mobilenet"]}
    print_table([*rows, {"run": "floor", **figures, "stages": stages}])
    query = next(arguments.photos.rglob("*.jpg"))
    commands = {"--help": ["--help"], "search": ["search", query, "--store", scratch / "0"]}
    print_table(
        [
            {"command": name, "seconds": median(run(*IMSHARD, *words).seconds for _ in range(5))}
            for name, words in commands.items()
        ]
    )


def floor(photos: Path) -> Finished:
    return run(sys.executable, "-m", "benchmarks.floor", photos, env=os.environ | SANDBOX_ENVIRONMENT)


def formats(arguments: argparse.Namespace, scratch: Path) -> None:
    rows = []
    for name in ("10000", "png", "webp", "heic", "tiff"):
        photos, store = arguments.photos / name, scratch / name
        for file in filter(Path.is_file, photos.rglob("*")):  # Whichever ran first would pay for a cold disk.
            file.read_bytes()
        ours = imshard("index", photos, "--store", store, "--profile", "fast", "--no-prefect")
        theirs, least = recipe(photos, scratch / "recipe", "mobilenet"), floor(photos)
        seconds = {"recipe, s": theirs.seconds, "floor, s": least.seconds, "imshard, s": ours.seconds}
        rows.append(
            {"input": name, **seconds, "x recipe": rate(ours) / rate(theirs), "child MB": ours.largest_child_mb}
        )
    print_table(rows)


def mean_average_precision(paths: list[str], ranked: list[list[str]]) -> float:
    """Each image is a query and is left out of its own results; its folder says what is relevant."""
    label = {path: path.split("/")[-2] for path in paths}
    labels = np.array([label[path] for path in paths])
    others = np.array(
        [[label[each] for each in found if each != path][:K] for path, found in zip(paths, ranked, strict=True)]
    )
    return float(np.nanmean(score_rankings(labels, others, count_relevant(labels), k=K).average_precision))


def recipe_quality(out: Path) -> dict[str, float]:
    """Re-ranked, each vector is the mean of its 8 nearest, weighted by similarity cubed."""
    paths, plain = json.loads((out / "paths.json").read_text()), np.load(out / "features.npy")
    weights = plain @ plain.T
    weights[weights < np.partition(weights, -8, axis=1)[:, -8, None]] = 0
    smoothed = weights**3 @ plain
    smoothed /= np.linalg.norm(smoothed, axis=1, keepdims=True)
    nearest = {
        name: np.argsort(-rows @ rows.T, axis=1)[:, : K + 1]
        for name, rows in {"plain": plain, "re-ranked": smoothed}.items()
    }
    return {name: mean_average_precision(paths, np.array(paths)[order].tolist()) for name, order in nearest.items()}


def search_quality(photos: Path, store: Path, *options: str) -> float:
    ranked: dict[str, list[str]] = {}
    for row in imshard("search", photos, "--store", store, "-k", K + 1, *options).records():
        ranked.setdefault(row["query"], []).append(row["path"])
    return mean_average_precision(list(ranked), list(ranked.values()))


def quality(arguments: argparse.Namespace, scratch: Path) -> None:
    rows = []
    for model in arguments.models:
        recipe(arguments.photos, scratch / model, model)
        rows.append({"mAP@100": f"recipe, {model}", **recipe_quality(scratch / model)})
    for profile in arguments.profiles:
        store = scratch / profile
        imshard("index", arguments.photos, "--store", store, "--profile", profile, "--no-prefect")
        scores = {
            "plain": search_quality(arguments.photos, store, "--no-rerank"),
            "re-ranked": search_quality(arguments.photos, store),
        }
        rows.append({"mAP@100": profile, **scores})
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    inputs = {
        speed: "a folder of JPEGs",
        formats: "what make_inputs wrote",
        quality: "JPEGs in a folder for each class",
    }
    for measure, photos in inputs.items():
        command = commands.add_parser(measure.__name__)
        command.add_argument("photos", type=Path, help=photos)
        command.add_argument("--profiles", nargs="+", default=["fast"])
        command.set_defaults(measure=measure)
    commands.choices["speed"].add_argument("--model", default="mobilenet", help="the recipe's: mobilenet or dinov2")
    commands.choices["speed"].add_argument(
        "--prefect", action="store_true", help="also time a run as a flow, and single commands"
    )
    commands.choices["speed"].add_argument(
        "--recipe-sample", type=int, help="take the recipes' rates from this many images"
    )
    commands.choices["quality"].add_argument("--models", nargs="*", default=["mobilenet"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.measure(arguments, Path(scratch))


if __name__ == "__main__":
    main()
