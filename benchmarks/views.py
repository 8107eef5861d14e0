"""The report's time and size, and the web page's searches: alone, then from many clients while `index` publishes.

    python -m benchmarks.views STORE SOURCE_FOLDER

Neither is changed: the server and `index` work on a copy of the store.
"""

import argparse
import json
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from itertools import cycle, islice
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from benchmarks.measure import IMSHARD, imshard, print_table
from imshard.collection import Collection

ADDED_A_RUN = 100


class Call(NamedTuple):
    address: str
    body: bytes | None = None


class Answer(NamedTuple):
    seconds: float
    failed: bool
    snapshot: int | None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("source", type=Path, help="A folder of JPEG files, for uploads and for new images.")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    stored, files, chance = (
        Collection(given.store).images()["id"],
        sorted(given.source.rglob("*.jpg")),
        random.Random(0),
    )
    ids = [stored[chance.randrange(len(stored))].as_py() for _ in range(given.queries)]
    files = chance.choices(files, k=given.queries)
    calls = {
        "search by id": [Call(f"/api/search?id={each}") for each in ids],
        "search by upload": [Call("/api/search", file.read_bytes()) for file in files],
        "search by id, filtered": [Call(f"/api/search?id={each}&min_side={n}") for n, each in enumerate(ids)],
        "thumbnail": [Call(f"/api/images/{each}/thumbnail") for each in ids],
    }
    with tempfile.TemporaryDirectory() as scratch:
        report = imshard("report", Path(scratch, "report.html"), "--store", given.store)
        size = report.records()[0]["bytes"] / 1e6
        print_table([{"images": len(stored), "report s": report.seconds, "report MB": size, "peak MB": report.own_mb}])
        store = shutil.copytree(given.store, Path(scratch, "store"))
        with serving(store) as (host, _):
            rows = [summarise(name, list(ask(host, each))) for name, each in calls.items()]
            mixed = [call for each in calls.values() for call in each]
            answers = under_load(host, mixed, store, files, clients=given.clients, seconds=given.seconds)
        print_table([*rows, summarise(f"all four, {given.clients} clients, while index publishes", answers)])


@contextmanager
def serving(store: Path) -> Iterator[tuple[str, int]]:
    """The host and the process's id."""
    command = [*IMSHARD, "serve", "--store", str(store), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield urlsplit(json.loads(server.stdout.readline())["url"]).netloc, server.pid
        finally:
            server.terminate()


def ask(host: str, calls: Sequence[Call], until: Event | None = None) -> Iterator[Answer]:
    """Make the calls over one connection: once each, or round and round `until` told to stop."""
    with closing(HTTPConnection(host, timeout=30)) as connection:
        for call in cycle(calls) if until else calls:
            if until and until.is_set():
                return
            start = time.perf_counter()
            try:
                connection.request("POST" if call.body else "GET", call.address, call.body)
                response = connection.getresponse()
                body, failed = response.read(), response.status != 200
            except (OSError, HTTPException):
                connection.close()
                body, failed = b"", True
            seconds, searched = time.perf_counter() - start, not failed and "search" in call.address
            yield Answer(seconds, failed, json.loads(body)["snapshot"] if searched else None)


def under_load(
    host: str, calls: list[Call], store: Path, files: list[Path], *, clients: int, seconds: float
) -> list[Answer]:
    """Clients call without a pause, while `index` adds mirrored pictures again and again."""
    done, deadline, pictures = Event(), time.monotonic() + seconds, enumerate(cycle(files))
    extra = store.with_name("extra")
    extra.mkdir()
    with ThreadPoolExecutor(clients) as pool:
        orders = [random.Random(seed).sample(calls, len(calls)) for seed in range(clients)]
        running = [pool.submit(list, ask(host, order, done)) for order in orders]
        try:
            while time.monotonic() < deadline:
                for number, file in islice(pictures, ADDED_A_RUN):
                    Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(extra / f"{number}.jpg")
                imshard("index", extra, "--store", store, "--no-prefect")
            list(ask(host, [Call("/api/status")]))  # The last snapshot, too, is taken up under load.
            time.sleep(1)
        finally:
            done.set()
    return [answer for each in running for answer in each.result()]


def summarise(name: str, answers: list[Answer]) -> dict[str, Any]:
    median, slow = np.percentile([1000 * each.seconds for each in answers], [50, 99]).tolist()
    return {
        "request": name,
        "requests": len(answers),
        "errors": sum(each.failed for each in answers),
        "median ms": median,
        "99th percentile ms": slow,
        "snapshots seen": len({each.snapshot for each in answers} - {None}) or "",
    }


if __name__ == "__main__":
    main()
