"""Fetch the bytes of listed files ahead of the code that decodes them, within a bound on memory."""

import errno
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import xxhash

from imshard.config import Limits
from imshard.errors import ImageError
from imshard.sources.containers import container_class
from imshard.sources.containers.base import Container
from imshard.sources.listing import status_of
from imshard.sources.opening import read_file
from imshard.store.locations import is_remote

Content = bytes | ImageError

_AHEAD_BYTES = 96 << 20
_AHEAD_FETCHES = 192
_FETCH_BYTES = 8 << 20
_PASSING = (errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT, errno.EBUSY, errno.EHOSTDOWN)
_container_lock = threading.Lock()
_object_readers = ThreadPoolExecutor(96)


class Member(NamedTuple):
    path: str
    container: str | None
    offset: int
    size: int
    stamp: int


def read_members(members: pa.Table, limits: Limits) -> Generator[Content, None, None]:
    """Each row's bytes, or the reason that there are none, in order."""
    rows = list(map(Member, *(members[name].to_pylist() for name in Member._fields)))
    # Disks and containers are read in order by one thread; object stores need many requests in flight.
    in_order = ThreadPoolExecutor(1)
    ahead: deque[tuple[int, Future[list[Content]]]] = deque()
    held = 0
    try:
        for fetch in _fetches(rows, min(_FETCH_BYTES, limits.max_file_bytes)):
            size = sum(member.size for member in fetch) if fetch[0].size >= 0 else _FETCH_BYTES
            # Requests go out in bursts, since each lone one would take the core from the decoder.
            room = _AHEAD_FETCHES // 2 if len(ahead) == _AHEAD_FETCHES else _AHEAD_FETCHES
            while ahead and (held + size > _AHEAD_BYTES or len(ahead) >= room):
                released, done = ahead.popleft()
                held -= released
                yield from done.result()
            pool = _object_readers if _is_object(fetch[0]) else in_order
            ahead.append((size, pool.submit(_fetch, fetch, limits)))
            held += size
        while ahead:
            yield from ahead.popleft()[1].result()
    finally:
        in_order.shutdown(wait=False, cancel_futures=True)
        for _, unwanted in ahead:
            unwanted.cancel()


def _is_object(member: Member) -> bool:
    return member.container is None and is_remote(member.path)


def _fetches(members: list[Member], most_bytes: int) -> Iterator[list[Member]]:
    """Runs of members that one thread reads together. No run spans two containers; a large file is alone."""
    run: list[Member] = []
    size = 0
    for member in members:
        longest = 1024 if member.container and member.size >= 0 else 16
        if run and (
            member.container != run[0].container
            or len(run) >= longest
            or size + member.size > most_bytes
            or _is_object(member)
            or _is_object(run[0])
        ):
            yield run
            run, size = [], 0
        run.append(member)
        size += member.size
    if run:
        yield run


def _fetch(members: list[Member], limits: Limits) -> list[Content]:
    first = members[0]
    if first.size > limits.max_file_bytes:
        limit = f"{limits.max_file_bytes:,} bytes (limits.max_file_bytes)"
        return [ImageError(f"{first.size:,} bytes is past the limit of {limit}", "too_large")]
    if first.container is None:
        return [_read_plain(member, limits) for member in members]
    with _container_lock:
        try:
            container = _opened(first.container, first.stamp, limits)
            return container.read([member.offset for member in members], [member.size for member in members])
        except Exception as error:  # tarfile, zipfile, gzip and Arrow each have their own types for a bad file.
            _opened.cache_clear()
            return [container_failure(error)] * len(members)


def container_failure(error: Exception) -> ImageError:
    """Tell a failure of I/O, which is worth trying again, from a damaged container."""
    if isinstance(error, ImageError):
        return error
    if isinstance(error, ConnectionError | FileNotFoundError | PermissionError) or getattr(error, "errno", None):
        assert isinstance(error, OSError)
        status, reason = status_of(error)
        return ImageError(reason, status)
    return ImageError(f"cannot be opened: {error}")


@lru_cache(maxsize=2)
def _opened(location: str, _stamp: int, limits: Limits) -> Container:
    """Kept open from shard to shard, since a compressed stream can only be read forwards."""
    return container_class(location)(location, limits)


def _read_plain(member: Member, limits: Limits) -> Content:
    attempt = 0
    while True:
        try:
            return read_file(member.path, limits.retries)
        except OSError as error:
            # obstore backs off by itself. These errors are a network file system's.
            if error.errno not in _PASSING or attempt >= min(limits.retries, 3):
                status, reason = status_of(error)
                return ImageError(reason, status)
        time.sleep(0.1 * 3**attempt)
        attempt += 1


def read_again(rows: pa.Table, limits: Limits) -> Generator[Content, None, None]:
    """`read_members` for stored rows. A file counts only if it still has its row's `digest`."""
    for content, digest in zip(read_members(rows, limits), rows["digest"].to_pylist(), strict=True):
        is_edited = isinstance(content, bytes) and xxhash.xxh3_128_digest(content) != digest
        yield ImageError("it has changed since it was indexed", "unreadable") if is_edited else content
