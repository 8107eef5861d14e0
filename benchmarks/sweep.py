"""Time every command, Python call, flow and web route on stores of each size, beside the work that none could avoid.

    python -m benchmarks.sweep DATA [--sizes 100 10000 nights 1000000] [--stores FOLDER] [--only REGEX]

`nights` is the collection of 10,000 after 100 nightly runs. Stores that are already in `--stores` are not built again.
"""

import argparse
import os
import random
import re
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from http.client import HTTPConnection
from itertools import islice, pairwise
from json import dumps
from pathlib import Path
from statistics import median
from typing import Any

import duckdb
import pyarrow.parquet as pq

import imshard
from benchmarks import measure
from benchmarks.measure import Finished, print_table, timed
from benchmarks.views import serving

SIZES = {"100": "100", "10000": "10,000", "nights": "10,000, 100 nights on", "1000000": "1,000,000"}
BUILD = ("--profile", "fast", "--labels", "folders", "--no-prefect")
ADDED = 100

Steps = Iterator[tuple[str, Callable[[], Any]]]
"""Each step is timed whole, unless it gives a finished process or its own seconds."""


@dataclass
class Subject:
    data: Path
    source: Path
    store: Path
    scratch: Path

    @cached_property
    def strangers(self) -> Iterator[Path]:
        """Pictures that are in no store yet."""
        return iter(sorted((self.data / "20k").rglob("*.jpg")))

    @cached_property
    def query(self) -> Path:
        return next(self.strangers)

    @cached_property
    def some(self) -> list[dict[str, Any]]:
        images = imshard.open(self.store).images()
        return images.take(random.Random(0).sample(range(len(images)), 20)).to_pylist()

    def batch(self, name: str) -> Path:
        """A new folder of pictures."""
        folder = self.scratch / name / self.some[0]["label"]
        folder.mkdir(parents=True)
        for file in islice(self.strangers, ADDED):
            shutil.copy(file, folder)
        return folder.parent


def commands(subject: Subject) -> Steps:
    def command(*words: object) -> Callable[[], Finished]:
        return partial(measure.imshard, *words, "--store", subject.store)

    query, (first, second, *_), out = subject.query, subject.some, subject.scratch
    yield "index, no change", command("index", "--no-prefect")
    yield "index --dry-run", command("index", "--dry-run")
    yield "train", command("train", "--no-prefect")
    yield f"index, {ADDED} more", command("index", subject.batch("by-command"), "--no-prefect")
    yield "search", command("search", query)
    yield "search by id", command("search", first["id"])
    yield f"search, {ADDED} queries", command("search", queries := subject.batch("queries"))
    yield "search --exact", command("search", query, "--exact")
    yield "search --where", command("search", query, "--where", f"label = '{first['label']}'")
    yield "search --like --unlike", command("search", query, "--like", first["id"], "--unlike", second["id"])
    yield "search --region", command("search", first["path"], "--region", "10,10,60,50")
    for name in ("status", "errors", "clusters", "outliers", "duplicates", "evaluate", "predict"):
        yield name, command(name)
    yield "duplicates --similar", command("duplicates", "--similar", 0.95)
    yield f"predict, {ADDED} pictures", command("predict", queries)
    yield "predict --to-label", command("predict", "--to-label", 50)
    yield "predict --suspects", command("predict", "--suspects", 50)
    yield "export, Parquet", command("export", out / "images.parquet")
    yield "export, CSV", command("export", out / "images.csv")
    yield "export --vectors", command("export", out / "vectors.parquet", "--vectors")
    yield "report", command("report", out / "report.html")
    yield "check", command("check")
    yield "rollback", command("rollback")
    yield "gc", command("gc", "--keep-days", 0)


def calls(subject: Subject) -> Steps:
    """Each call is the first on a newly opened collection, in a process that has already loaded the libraries."""

    def call(work: Callable[[imshard.Collection], Any]) -> Callable[[], float]:
        return lambda: timed(lambda: work(imshard.open(subject.store)), repeats=2)[0]

    def again(work: Callable[[imshard.Collection], Any]) -> Callable[[], float]:
        return lambda: timed(partial(work, imshard.open(subject.store)), repeats=5)[0]

    query, (first, second, *_), store = subject.query, subject.some, subject.store
    where = f"label = '{first['label']}'"
    yield "index, no change", partial(imshard.index, store=store)
    yield f"index, {ADDED} more", partial(imshard.index, subject.batch("by-call"), store=store)
    yield "open", call(len)
    yield "search", call(lambda photos: photos.search(query))
    yield "search, again", again(lambda photos: photos.search(query))
    yield "search by id, again", again(lambda photos: photos.search(first["id"]))
    yield "search, where", call(lambda photos: photos.search(query, where=where))
    yield "search, like", call(lambda photos: photos.search(query, like=[first["path"]], unlike=[second["id"]]))
    for name in ("images", "status", "errors", "clusters", "outliers", "duplicates", "predict", "classifier"):
        yield name, call(getattr(imshard.Collection, name))
    yield "vectors, summed", call(lambda photos: photos.vectors().sum().compute())
    yield "thumbnail", call(lambda photos: photos.thumbnail(first["id"]))
    yield "label", call(lambda photos: photos.label({first["id"]: first["label"]}))
    yield "show", call(lambda photos: imshard.show(photos.search(query), photos))


def flows(subject: Subject) -> Steps:
    """Whole processes, with Prefect's server."""
    script = "from imshard_flows.cli.launching import run_flow; run_flow('maintenance_flow', store={!r})"
    yield "index_flow, no change", partial(measure.imshard, "index", "--store", subject.store)
    yield (
        f"index_flow, {ADDED} more",
        partial(measure.imshard, "index", subject.batch("flow"), "--store", subject.store),
    )
    yield "train_flow", partial(measure.imshard, "train", "--store", subject.store)
    yield "maintenance_flow", partial(measure.run, sys.executable, "-c", script.format(str(subject.store)))


def routes(subject: Subject) -> Steps:
    """Milliseconds for the first request, and the median of the next few, which are for other images."""
    some, started = subject.some[:6], time.perf_counter()
    with serving(subject.store) as host, closing(HTTPConnection(host, timeout=600)) as connection:

        def ask(address: str, body: Any, image: dict[str, Any], other: dict[str, Any]) -> None:
            content = body(image, other) if body else None
            headers = {"content-type": "application/json"} if isinstance(content, str) else {}
            connection.request("POST" if body else "GET", address.format(**image, other=other["id"]), content, headers)
            response = connection.getresponse()
            if (answer := response.read()) is None or response.status != 200:
                raise SystemExit(f"{address} gave {response.status}: {answer[:300]!r}")

        def route(address: str, body: Any = None) -> tuple[str, Callable[[], str]]:
            def run() -> str:
                pairs = pairwise(some)
                first, *rest = (1000 * timed(partial(ask, address, body, *pair))[0] for pair in pairs)
                return f"{first:,.0f}, then {median(rest):,.0f}"

            return f"`{'POST' if body else 'GET'} {re.sub(r'{.*?}', '*', address)}`", run

        ready = time.perf_counter() - started
        yield "until it listens", lambda: f"{1000 * ready:,.0f}"
        yield route("/api/search", lambda *_: next(subject.strangers).read_bytes())
        for options in ("", "&label={label}", "&like={other}", "&region=10,10,60,50"):
            yield route("/api/search?id={id}" + options)
        for address in ("", "?cluster={cluster}", "/{id}", "/{id}/thumbnail", "/{id}/preview"):
            yield route(f"/api/images{address}")
        for name in ("status", "facets", "map", "clusters", "outliers", "duplicates", "suggestions"):
            yield route(f"/api/{name}")
        for address in ("", "docs", "tabs/outliers", "tabs/overview"):
            yield route(f"/{address}")
        yield route("/api/labels", lambda image, _: dumps({"labels": {str(image["id"]): image["label"]}}))
        yield route("/api/distinct", lambda image, other: dumps({"id": str(image["id"]), "others": [str(other["id"])]}))


def floors(subject: Subject) -> Steps:
    photos = imshard.open(subject.store)
    images, out = photos.images(), subject.scratch / "floor"
    labels = duckdb.from_arrow(images.select(["path", "label", "blur", "folder", "id"]))
    yield (
        "Start Python with NumPy and Arrow",
        partial(measure.run, sys.executable, "-c", "import pyarrow.parquet, numpy"),
    )
    yield "`find`, with sizes and dates", partial(measure.run, "find", subject.source, "-fprintf", out, "%p %s %T@\n")
    yield (
        "Read the whole store",
        lambda: sum(len(each.read_bytes()) for each in subject.store.rglob("*") if each.is_file()),
    )
    yield "Arrow writes `images()` as Parquet", partial(pq.write_table, images, out)
    yield "DuckDB writes five columns as JSON", partial(labels.query, "labels", f"COPY labels TO '{out}' (FORMAT json)")


INTERFACES = {"Command, s": commands, "Python, s": calls, "Flow, s": flows, "Web, ms": routes, "Floor, s": floors}


def pass_nights(data: Path, source: Path, store: Path) -> None:
    """Each night adds 50 pictures, deletes 50, edits 10 and moves 10."""
    chance, strangers = random.Random(0), iter(sorted((data / "30k").rglob("*.jpg")))
    for night in range(100):
        files = chance.sample(sorted(each for each in source.rglob("*") if each.is_file()), 120)
        for file in files[:50]:
            shutil.copy(next(strangers), file.with_name(f"{night}-{file.stem}.jpg"))
        for file in files[50:60]:
            shutil.copy(next(strangers), file)
        for file in files[60:70]:
            file.rename(file.with_stem(f"moved-{file.stem}"))
        for file in files[70:]:
            file.unlink()
        imshard.index(store=store)


def prepare(data: Path, size: str, stores: Path) -> tuple[Path, Path, Finished | None]:
    """The source and the store, with the run that built it if that was now and in one go."""
    source, store = stores / "changing" if size == "nights" else data / "untuned" / size, stores / size
    if store.exists():
        return source, store, None
    if size != "nights":
        return source, store, measure.imshard("index", source, "--store", store, *BUILD)
    measure.imshard("index", shutil.copytree(data / "untuned/10000", source), "--store", store, *BUILD)
    pass_nights(data, source, store)
    return source, store, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--stores", type=Path)
    parser.add_argument("--only", default="", help='Steps to run, such as "Command.*(train|predict)|Web"')
    given = parser.parse_args()
    tables: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))

    def record(interface: str, name: str, size: str, seconds: float, result: Any) -> None:
        row = tables[interface][name]
        if isinstance(result, Finished):
            seconds = result.seconds
            if size == "1000000" and seconds > 1:  # Memory is sampled too seldom to judge a shorter process.
                row["MB at 1,000,000"] = result.own_mb
        row[SIZES[size]] = result if isinstance(result, float | str) else seconds
        print(size, interface, name, row, file=sys.stderr)

    for size in given.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            source, store, built = prepare(given.data, size, given.stores or Path(scratch))
            if built:
                record("Command, s", "index, first run", size, 0, built)
            linked = shutil.copytree(store, Path(scratch, "store"), copy_function=os.link)  # Its files never change.
            subject = Subject(given.data, source, linked, Path(scratch))
            for interface, steps in INTERFACES.items():
                for name, step in steps(subject):
                    if re.search(given.only, f"{interface} {name}"):
                        record(interface, name, size, *timed(step))
    for interface, rows in tables.items():
        columns = [each for each in (*SIZES.values(), "MB at 1,000,000") if any(each in row for row in rows.values())]
        print_table([{interface: name} | {each: row.get(each, "") for each in columns} for name, row in rows.items()])


if __name__ == "__main__":
    main()
