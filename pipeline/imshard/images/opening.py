"""Open a local file or a remote object. Failures are OSError."""

from typing import IO

from imshard.locations import is_remote, to_native


def open_file(location: str, retries: int) -> IO[bytes]:
    """A seekable binary file."""
    if is_remote(location):
        from imshard import remote

        return remote.open_object(location, retries)
    return open(to_native(location), "rb")


def read_file(location: str, retries: int) -> bytes:
    """A file's whole content."""
    if is_remote(location):
        from imshard import remote

        return remote.download(location, retries)
    with open(to_native(location), "rb", buffering=0) as file:
        return file.read()
