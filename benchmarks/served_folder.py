"""A folder as a read-only S3 bucket on loopback, which counts the bytes that it sends."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


@contextmanager
def as_bucket(folder: Path) -> Iterator[tuple[dict[str, str], Counter[str]]]:
    """The environment in which s3://bucket/NAME is the folder's NAME, and the bytes sent of each key."""
    sent: Counter[str] = Counter()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            target = urlsplit(self.path)
            key, headers = unquote(target.path).removeprefix("/bucket/"), {}
            if target.query:
                body = _listing(folder, {name: value for name, (value,) in parse_qs(target.query).items()})
            else:
                size = (folder / key).stat().st_size
                first, last = map(
                    int, self.headers.get("Range", f"bytes=0-{size - 1}").removeprefix("bytes=").split("-")
                )
                headers = {"Content-Range": f"bytes {first}-{last}/{size}"} if "Range" in self.headers else {}
                with (folder / key).open("rb") as file:
                    body = os.pread(file.fileno(), last + 1 - first, first)
            self.send_response(206 if headers else 200)
            fixed = {"Content-Length": str(len(body)), "ETag": "1", "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
            for name, value in (headers | fixed).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            sent[key] += len(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_REGION": "us-east-1"}
        yield environment | keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}, sent
        server.shutdown()


def _listing(folder: Path, asked: dict[str, str]) -> bytes:
    keys = {str(file.relative_to(folder)): file for file in (folder / asked["prefix"]).rglob("*") if file.is_file()}
    entries = "".join(
        f"<Contents><Key>{key}</Key><Size>{keys[key].stat().st_size}</Size>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for key in sorted(keys)
        if key > asked.get("start-after", "")
    )
    return f"<ListBucketResult>{entries}</ListBucketResult>".encode()
