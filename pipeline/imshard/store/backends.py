"""Named bytes in a folder or under a URL. Failures are OSError."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from imshard import store
from imshard.store.locations import is_remote, to_native
from imshard.system.whole_files import create, whole_file

Chunks = Iterable[bytes | memoryview]


class Entry(NamedTuple):
    name: str
    size: int
    modified: float


class Objects(Protocol):
    def put(self, name: str, chunks: Chunks) -> None:
        """Write durably. Readers see the whole object or none of it."""

    def create(self, name: str, content: bytes) -> bool:
        """Write durably only if the name is free, and say whether it was."""

    def get(self, name: str) -> bytes: ...

    def get_range(self, name: str, start: int, stop: int) -> bytes: ...

    def stream(self, name: str) -> Iterator[bytes]: ...

    def list(self, folder: str) -> Iterator[Entry]:
        """Everything below a folder, at any depth; nothing if there is no such folder."""

    def delete(self, name: str) -> None:
        """Remove an object if it exists."""


def open_objects(location: str) -> Objects:
    return store.buckets.RemoteObjects(location) if is_remote(location) else LocalObjects(Path(to_native(location)))


@dataclass(frozen=True)
class LocalObjects:
    root: Path

    def put(self, name: str, chunks: Chunks) -> None:
        with whole_file(self.root / name) as file:
            file.writelines(chunks)

    def create(self, name: str, content: bytes) -> bool:
        try:
            with whole_file(self.root / name, create) as file:
                file.write(content)
        except FileExistsError:
            return False
        return True

    def get(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def get_range(self, name: str, start: int, stop: int) -> bytes:
        with open(f"{self.root}/{name}", "rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def stream(self, name: str) -> Iterator[bytes]:
        with (self.root / name).open("rb", buffering=0) as file:  # Pieces this small stay in the processor's cache.
            yield from iter(lambda: file.read(1 << 18), b"")

    def list(self, folder: str) -> Iterator[Entry]:
        for directory, _, names in os.walk(self.root / folder, onerror=_raise_unless_absent):
            for name in names:
                with suppress(FileNotFoundError):
                    path = Path(directory, name)
                    facts = path.stat()
                    yield Entry(path.relative_to(self.root).as_posix(), facts.st_size, facts.st_mtime)

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in Path(name).parents[:-2]:  # Top-level folders are shared with running writers.
                (self.root / folder).rmdir()

    def remove_if_empty(self, folder: str) -> None:
        """Remove a folder, and then each above it up to the root itself, for as long as they are empty."""
        with suppress(OSError):
            for each in (Path(folder), *Path(folder).parents):
                (self.root / each).rmdir()


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
