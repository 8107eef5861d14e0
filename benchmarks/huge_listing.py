"""Scan a mock bucket of any number of keys, and compare it with a store of as many rows after a night's changes.

The bucket makes up its listings and holds no pictures, so the first run records each as corrupt, unread.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import tempfile
from bisect import bisect
from collections import Counter
from typing import Any
from urllib.parse import parse_qs

from benchmarks.cluster import separate_workers
from benchmarks.from_s3 import HEADERS, PAGE, SlowBucket
from benchmarks.measure import print_table
from benchmarks.watched_cluster import watching

CHANGES = 1000
"""A night has so many each of new, edited and deleted files."""
_ENTRY = b"<Contents><Key>in/%06d/%d.jpg</Key><Size>%d</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
_ENTRY += b"<ETag>1</ETag></Contents>"


class MadeUpBucket(SlowBucket):
    """A folder is a page, and the bucket has `count` keys. After the `night`, some folders have changed."""

    def __init__(self, count: int, night: Any) -> None:
        super().__init__({}, [], 0)
        self.count, self.night = count, night
        self.folder = b"".join(_ENTRY.replace(b"%06d", b"@") % (PAGE + at, 100_000 + at) for at in range(PAGE))

    def data_received(self, data: bytes) -> None:
        """Every object is one byte."""
        if b"?" in (self.received + data).partition(b"\r\n")[0]:
            return super().data_received(data)
        head = (
            HEADERS.replace(b"200 OK", b"206 Partial\r\nContent-Range: bytes 0-0/1") if b"range:" in data else HEADERS
        )
        self.transport.write(head % 1 + (b"" if data.startswith(b"HEAD") else b"x"))

    def listing(self, query: str) -> bytes:
        asked = {name: value for name, (value,) in parse_qs(query).items()}
        after = bisect(range(self.count), asked.get("start-after", ""), key=lambda at: "in/%06d/%d.jpg" % _named(at))  # noqa: UP031
        start = int(asked.get("continuation-token", after))
        stop, length = min(start + PAGE, self.count), len(self.folder) // PAGE
        pieces = []
        for folder in range(start // PAGE, -(-stop // PAGE)):
            first, last = max(0, start - folder * PAGE), min(PAGE, stop - folder * PAGE)
            entries = self.folder[first * length : last * length]
            if self.night.value and folder % max(1, self.count // PAGE // CHANGES) == 0:
                entries = entries.replace(b"1005.jpg", b"1005.png").replace(b">100007<", b">200007<")
            pieces.append(entries.replace(b"@", b"%06d" % folder))
        more = b"<NextContinuationToken>%d</NextContinuationToken>" % stop * (stop < self.count)
        return b"<ListBucketResult>%b%b</ListBucketResult>" % (b"".join(pieces), more)


def _named(position: int) -> tuple[int, int]:
    return position // PAGE, PAGE + position % PAGE


def serve(listener: socket.socket, count: int, night: Any) -> None:
    loop = asyncio.new_event_loop()
    loop.run_until_complete(loop.create_server(lambda: MadeUpBucket(count, night), sock=listener, backlog=1024))
    loop.run_forever()


def as_corrupt(scratch: Any, batch: Any) -> Any:
    from imshard.sources.listing import with_value
    from imshard.store.rows import numbered, write_rows
    from imshard.store.sorted_tables import read_between

    rows = with_value(read_between(scratch.store, batch.rows, None), "status", "corrupt")
    segment = write_rows(scratch.store, scratch.new_folder("segments"), numbered(rows))
    return batch._replace(unread=[segment], lengths=batch.lengths[:0], counts=Counter())


def drive(store: str, scheduler: str, only_scan: bool) -> None:
    import imshard

    def wrap(stage: Any) -> Any:
        def running(job: Any, draft: Any) -> Any:
            if stage.__name__ != "extract":
                return stage(job, draft)
            planned = sum(batch.counts["to_read"] for batch in draft.plan)
            facts.update(planned=planned, patched=sum(table.rows for table in draft.patch))
            if only_scan:
                return draft.replace(plan=(), patch=())
            return stage(job, draft.replace(plan=list(job.step(as_corrupt, zip(draft.plan), planned))))

        return running

    facts: dict[str, int] = {}
    settings = {"descriptors": {"pixels": {}}, "teacher": {}}
    summary = imshard.index("s3://bucket/in", store=store, scheduler=scheduler, settings=settings, wrap=wrap)
    print(json.dumps(summary.model_dump() | facts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000_000)
    parser.add_argument("--store", help=argparse.SUPPRESS)
    parser.add_argument("--scheduler", help=argparse.SUPPRESS)
    parser.add_argument("--only-scan", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.scheduler:
        return drive(arguments.store, arguments.scheduler, arguments.only_scan)

    listener, night = socket.create_server(("127.0.0.1", 0)), multiprocessing.Value("b", 0)
    multiprocessing.Process(target=serve, args=(listener, arguments.count, night), daemon=True).start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{listener.getsockname()[1]}",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_REGION="us-east-1",
    )
    with tempfile.TemporaryDirectory() as store, separate_workers(2) as client, watching(client) as watch:
        runs = {"first": watch("benchmarks.huge_listing", "--store", store)}
        night.value = 1
        runs["a night"] = watch("benchmarks.huge_listing", "--store", store, "--only-scan")
    print_table(
        [
            {"run": name, "stored rows": each.summary["listed"], "to read": each.summary["planned"]}
            | {"to drop": each.summary["patched"], "scan, s": each.summary["stages"]["scan"]}
            | {"driver, MB": each.driver_mb, "largest worker, MB": each.worker_mb}
            for name, each in runs.items()
        ]
    )


if __name__ == "__main__":
    main()
