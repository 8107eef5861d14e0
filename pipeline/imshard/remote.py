"""Object stores through obstore, with credentials from this process's environment and failures as OSError."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from itertools import chain
from typing import IO, Any
from urllib.parse import unquote

import obstore
from obstore import exceptions
from obstore.store import from_url

from imshard.paging import PAGE, list_by_ranges

RETRIES = 8
_RETRY_SECONDS = 60
"""With one more wait for an answer, a request still fails before the watchdog stops its sandbox."""
_BOTO_FIELDS = {"path": "Key", "size": "Size", "last_modified": "LastModified", "e_tag": "ETag"}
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
    import boto3
    from botocore.exceptions import BotoCoreError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = boto3.Session()
        provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
        endpoint = session.client("s3").meta.endpoint_url
    except (BotoCoreError, ValueError) as error:
        raise PermissionError(
            f"no AWS credentials ({error}); set AWS_PROFILE or AWS_ACCESS_KEY_ID, "
            "or AWS_SKIP_SIGNATURE=true for a public bucket"
        ) from None
    return {"credential_provider": provider} | ({} if endpoint.endswith(".amazonaws.com") else {"endpoint": endpoint})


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


def list_objects(url: str, retries: int = RETRIES) -> Iterator[Any]:
    """Describe every object under a prefix, in no set order. Each `path` is relative to the prefix."""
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
            yield from _pages_of_any_keys(url.split("/")[2], prefix, last)

    # Other stores may start a range by reading all that comes before it.
    entries = list_by_ranges(pages_after, prefix) if is_s3 else chain.from_iterable(pages_after(""))
    return ({**each, "path": each["path"][len(prefix) :]} for each in entries if each["path"] != key)


def is_addressable(key: str) -> bool:
    """obstore refuses keys that a file system could not hold."""
    return not {"", ".", ".."}.intersection(key.split("/"))


def _pages_of_any_keys(bucket: str, prefix: str, after: str) -> Iterator[list[Any]]:
    """The rest of a listing through boto3, which is slower, but does not give up at a key that is not addressable."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        config = Config(signature_version=UNSIGNED if os.environ.get("AWS_SKIP_SIGNATURE") else None)
        pages = boto3.Session().client("s3", config=config).get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=prefix, StartAfter=after):
            if entries := page.get("Contents"):
                yield [{ours: each[theirs] for ours, theirs in _BOTO_FIELDS.items()} for each in entries]
    except (BotoCoreError, ClientError) as error:
        raise ConnectionError(str(error)) from None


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
