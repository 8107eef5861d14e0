"""Index one folder from disk, and then over S3's protocol with a delay on every request.

A real bucket costs the indexing machine no processor time. So the server is a minimal one on loopback, which
answers listings and reads from memory; what it does use of the cores still counts against imshard.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import threading
from bisect import bisect
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from benchmarks.measure import imshard, print_table, run

PAGE, LISTED = 1000, 500_000
LISTERS = {
    "obstore": "import obstore; print(sum(map(len, obstore.store.from_url('s3://bucket').list('many'))))",
    "imshard": "from imshard.store import buckets; print(sum(1 for _ in buckets.list_objects('s3://bucket/many')))",
}
HEADERS = b'HTTP/1.1 200 OK\r\nETag: "1"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Length: %d\r\n\r\n'


class SlowBucket(asyncio.Protocol):
    def __init__(self, objects: dict[str, bytes], keys: list[str], delay: float) -> None:
        self.objects, self.keys, self.delay, self.received = objects, keys, delay, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.received += data
        if self.received.endswith(b"\r\n\r\n"):
            target, self.received = urlsplit(self.received.split(b" ", 2)[1].decode()), b""
            body = self.listing(target.query) if target.query else self.objects[unquote(target.path).split("/", 2)[2]]
            asyncio.get_running_loop().call_later(self.delay, self.transport.write, HEADERS % len(body) + body)

    def listing(self, query: str) -> bytes:
        asked = {name: value for name, (value,) in parse_qs(query).items()}
        after = bisect(self.keys, asked.get("start-after", asked["prefix"]))
        start, end = int(asked.get("continuation-token", after)), bisect(self.keys, asked["prefix"] + "~")
        entries = [
            f"<Contents><Key>{escape(key)}</Key><Size>{len(self.objects[key])}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified><ETag>1</ETag></Contents>"
            for key in self.keys[start : min(start + PAGE, end)]
        ]
        more = f"<NextContinuationToken>{start + PAGE}</NextContinuationToken>" * (start + PAGE < end)
        return f"<ListBucketResult>{''.join(entries)}{more}</ListBucketResult>".encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--delay", type=float, default=0.03, help="seconds")
    parser.add_argument("--profile", default="fast")
    arguments = parser.parse_args()

    files = sorted(arguments.photos.rglob("*.jpg"))
    objects = {f"photos/{file.relative_to(arguments.photos)}": file.read_bytes() for file in files}
    objects |= {f"many/{number // 700:04d}/{number}.jpg": b"x" for number in range(LISTED)}
    keys, loop = sorted(objects), asyncio.new_event_loop()
    server = loop.run_until_complete(
        loop.create_server(lambda: SlowBucket(objects, keys, arguments.delay), "127.0.0.1", 0, backlog=1024)
    )
    threading.Thread(target=loop.run_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    environment["AWS_ALLOW_HTTP"] = "true"

    rates = {}
    for name, source in {
        "disk": arguments.photos,
        f"S3, {arguments.delay * 1000:g} ms a request": "s3://bucket/photos",
    }.items():
        with tempfile.TemporaryDirectory() as store:
            done = imshard(
                "index", source, "--store", store, "--profile", arguments.profile, "--no-prefect", env=environment
            )
        rates[name] = done.records()[0]["indexed"] / done.seconds
    print_table(
        [
            {"source": name, "images a second": rate, "share of disk": rate / rates["disk"]}
            for name, rate in rates.items()
        ]
    )
    listings = {name: run(sys.executable, "-c", script, env=environment) for name, script in LISTERS.items()}
    print_table(
        [{"listing": name, "keys": int(done.output), "seconds": done.seconds} for name, done in listings.items()]
    )


if __name__ == "__main__":
    main()
