"""Write a local file so that readers see all of it or none, and so that it outlasts a power cut."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


def replace(draft: Path, path: Path) -> None:
    with suppress(OSError):  # A private file stays private.
        shutil.copymode(path, draft)
    os.replace(draft, path)


def create(draft: Path, path: Path) -> None:
    """Raises FileExistsError if the name is taken."""
    try:
        os.link(draft, path)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        reason = "its file system has no hard links, which a store needs (exFAT and FAT have none). Use another disk"
        raise OSError(error.errno, reason) from None


@contextmanager
def whole_file(path: Path, commit: Callable[[Path, Path], None] = replace) -> Iterator[IO[bytes]]:
    """A draft that becomes `path` if the block ends well. Otherwise whatever was there is untouched."""
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    _make_folder(path.parent)
    try:
        with draft.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        commit(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()
    with suppress(OSError):  # The file is in place, so an error would now tell the caller the opposite of the truth.
        _sync(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
