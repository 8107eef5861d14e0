"""Open a local file or a remote object. Failures are OSError."""

from typing import IO

import imshard.store
from imshard.store.locations import is_remote, to_native


def open_file(location: str, retries: int) -> IO[bytes]:
    """A seekable binary file."""
    if is_remote(location):
        return imshard.store.buckets.open_object(location, retries)
    return open(to_native(location), "rb")


def read_file(location: str, retries: int) -> bytes:
    """A file's whole content."""
    if is_remote(location):
        return imshard.store.buckets.download(location, retries)
    with open(to_native(location), "rb", buffering=0) as file:
        return file.read()
