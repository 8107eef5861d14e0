"""How many of a search's errors one round of feedback on its top 20 removes.

    python -m benchmarks.feedback PHOTOS

An image's folder names its class. The query and the marked images are left out of every ranking, the re-ranked
search's too. Errors are counted among the next 20 results, or as many as the class has left, and as 1 - mAP@100.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import imshard
from benchmarks import measure
from imshard.search.feedback import METHODS
from imshard.search.metrics import count_relevant, score_rankings

MARKED, DEPTH = 20, 100


def class_of(path: str) -> str:
    return Path(path).parent.name


def one_round(collection: Any, query: str, relevant: int) -> dict[str, tuple[float, float]]:
    """Precision and average precision on unmarked images, by method; nothing if none is left to find."""
    k = 1 + MARKED + DEPTH
    before = [path for path in collection.search(query, k=k)["path"].to_pylist() if path != query]
    marked = before[:MARKED]
    like = [path for path in marked if class_of(path) == class_of(query)]
    unlike = [path for path in marked if path not in like]
    left = relevant - len(like)
    if not left:
        return {}
    rankings = {"no feedback": before}
    for method in METHODS:
        rankings[method] = collection.search(query, k=k, like=like, unlike=unlike, feedback=method)["path"].to_pylist()
    scores = {}
    for method, paths in rankings.items():
        classes = [class_of(path) for path in paths if path != query and path not in marked]
        ranking = np.array([class_of(query)]), np.array([classes]), np.array([left])
        precision = score_rankings(*ranking, k=min(left, MARKED)).precision[0]
        scores[method] = precision, score_rankings(*ranking, k=DEPTH).average_precision[0]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--profile", default="fast")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as store:
        measure.imshard("index", arguments.photos, "--store", store, "--profile", arguments.profile, "--no-prefect")
        collection = imshard.open(store)
        paths = sorted(collection.images()["path"].to_pylist())
        relevant = count_relevant(np.array([class_of(path) for path in paths]))
        queries = np.random.default_rng(0).permutation(len(paths))[: arguments.queries]
        rounds = [scores for row in queries if (scores := one_round(collection, paths[row], relevant[row]))]

    means = {method: np.mean([scores[method] for scores in rounds], axis=0) for method in rounds[0]}
    columns = ("precision", "mAP@100", "errors removed, by precision", "errors removed, by mAP")
    rows = []
    for method, mean in means.items():
        removed = 1 - (1 - mean) / (1 - means["no feedback"])
        rows.append({"method": method} | dict(zip(columns, [*mean, *removed], strict=True)))
    measure.print_table(rows)


if __name__ == "__main__":
    main()
