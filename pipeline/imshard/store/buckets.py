"""Object stores through obstore, with credentials from this process's environment and failures as OSError."""

import io
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from itertools import chain
from typing import IO, Any
from urllib.parse import unquote

import obstore
from obstore import exceptions
from obstore.store import from_url

from imshard import store
from imshard.store.backends import Chunks, Entry
from imshard.store.key_ranges import EVERY_KEY, PAGE, Share, list_by_ranges

RETRIES = 8
_RETRY_SECONDS = 60
"""With one more wait for an answer, a request still fails before the watchdog stops its sandbox."""
_ACCOUNT = ("AWS_ENDPOINT_URL", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
"""A change to any of these makes a new connection."""


def connect(url: str, retries: int = RETRIES) -> tuple[Any, str]:
    """The obstore store of a URL's bucket or host, and the key within it."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    variables = tuple(map(os.environ.get, _ACCOUNT))
    with as_os_errors():
        return _bucket(scheme, bucket, retries, variables), unquote(key) if scheme.startswith("http") else key


@lru_cache(maxsize=64)
def _bucket(scheme: str, bucket: str, retries: int, _variables: tuple[str | None, ...]) -> Any:
    backoff = {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=8), "base": 3}
    options: dict[str, Any] = {
        "retry_config": {
            "max_retries": retries,
            "backoff": backoff,
            "retry_timeout": timedelta(seconds=_RETRY_SECONDS),
        },
        "client_options": {"allow_http": True, "timeout": timedelta(minutes=30), "read_timeout": timedelta(seconds=30)},
    }
    if scheme in ("s3", "s3a"):
        options |= _aws_options()
    return from_url(f"{scheme}://{bucket}", **options)


def _aws_options() -> dict[str, Any]:
    """obstore reads the AWS variables itself, but not profiles; boto3 does."""
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3"):
        options: dict[str, Any] = {"endpoint": endpoint}
    else:
        options = {}
    if os.environ.get("AWS_ACCESS_KEY_ID") or os.environ.get("AWS_SKIP_SIGNATURE"):
        return options
    return store.aws.profile_options()


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Raise obstore's errors as the built-in ones that a disk would, without their debug dump."""
    try:
        yield
    except (exceptions.BaseError, FileNotFoundError) as error:
        message = " ".join(str(error).partition("Debug source:")[0].split())[:400]
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(message) from None
        if isinstance(error, exceptions.AlreadyExistsError | exceptions.PreconditionError):
            raise FileExistsError(message) from None
        if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError):
            raise PermissionError(message) from None
        raise ConnectionError(message) from None


def download(url: str, retries: int = RETRIES) -> bytes:
    """The whole of one object."""
    bucket, key = connect(url, retries)
    with as_os_errors():
        return bytes(obstore.get(bucket, key).bytes())


def describe(url: str, retries: int = RETRIES) -> Any:
    """The `path`, `size`, `last_modified` and `e_tag` of one object."""
    bucket, key = connect(url, retries)
    with as_os_errors():
        return obstore.head(bucket, key)


def list_objects(url: str) -> Iterator[tuple[str, Any]]:
    """The name below a prefix and the description of every object there, in no set order."""
    return chain.from_iterable(list_pages(url, RETRIES, EVERY_KEY, math.inf, []))


def list_pages(url: str, retries: int, keys: Share, most: float, rest: list[Share]) -> Iterator[list[tuple[str, Any]]]:
    """The same for some ranges of keys, as `list_by_ranges` goes about it."""
    bucket, key = connect(url, retries)
    prefix, is_s3 = f"{key}/" if key else "", url.startswith("s3")

    def pages_after(last: str) -> Iterator[list[Any]]:
        try:
            with as_os_errors():
                for page in obstore.list(bucket, key or None, offset=last or None, chunk_size=PAGE):
                    yield list(page)
                    last = page[-1]["path"]
        except ConnectionError as error:
            if not is_s3 or "path segment" not in str(error):
                raise
            yield from store.aws.pages_of_any_keys(url.split("/")[2], prefix, last)

    # Other stores may start a range by reading all that comes before it.
    pages = list_by_ranges(pages_after, prefix, keys, most, rest) if is_s3 else pages_after("")
    return ([(each["path"][len(prefix) :], each) for each in page if each["path"] != key] for page in pages)


def is_addressable(key: str) -> bool:
    """obstore refuses keys that a file system could not hold."""
    return not {"", ".", ".."}.intersection(key.split("/"))


def open_object(url: str, retries: int = RETRIES) -> IO[bytes]:
    """A seekable file over ranged reads."""
    return io.BufferedReader(_RangedReader(url, retries), buffer_size=4 << 20)


class _RangedReader(io.RawIOBase):
    """obstore's own reader returns its own byte type, which tarfile, zipfile and Arrow refuse."""

    def __init__(self, url: str, retries: int) -> None:
        self._bucket, self._key = connect(url, retries)
        self._size: int = describe(url, retries)["size"]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        if length <= 0:
            return 0
        with as_os_errors():
            buffer[:length] = memoryview(
                obstore.get_range(self._bucket, self._key, start=self._position, length=length)
            )
        self._position += length
        return length


@dataclass(frozen=True)
class RemoteObjects:
    """Holds only a URL, so that a pickled store carries no credential."""

    root: str

    def put(self, name: str, chunks: Chunks) -> None:
        bucket, key = connect(f"{self.root}/{name}")
        with tempfile.TemporaryFile() as spool, as_os_errors():
            spool.writelines(chunks)
            spool.seek(0)
            bucket.put(key, spool, chunk_size=16 << 20, max_concurrency=4)

    def create(self, name: str, content: bytes) -> bool:
        bucket, key = connect(f"{self.root}/{name}")
        try:
            with as_os_errors():
                bucket.put(key, content, mode="create")
        except FileExistsError:
            return self.get(name) == content  # A retried request may collide with its own first attempt.
        return True

    def get(self, name: str) -> bytes:
        return download(f"{self.root}/{name}")

    def get_range(self, name: str, start: int, stop: int) -> bytes:
        bucket, key = connect(f"{self.root}/{name}")
        with as_os_errors():
            return bytes(bucket.get_range(key, start=start, end=stop))

    def stream(self, name: str) -> Iterator[bytes]:
        bucket, key = connect(f"{self.root}/{name}")
        with as_os_errors():
            yield from map(bytes, bucket.get(key).stream())

    def list(self, folder: str) -> Iterator[Entry]:
        for name, entry in list_objects(f"{self.root}/{folder}"):
            yield Entry(f"{folder}/{name}", entry["size"], entry["last_modified"].timestamp())

    def delete(self, name: str) -> None:
        bucket, key = connect(f"{self.root}/{name}")
        with suppress(FileNotFoundError), as_os_errors():
            bucket.delete(key)
