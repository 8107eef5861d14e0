"""The one way that a command writes a file for the user: whole or not at all, and never over what imshard reads."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from imshard.config import Limits
from imshard.config.layers import read_layers, resolve
from imshard.errors import ImshardError, UsageError
from imshard.snapshot.state import State
from imshard.sources.containers.parquet import Parquet
from imshard.sources.globs import split_glob
from imshard.sources.named_files import list_files
from imshard.sources.opening import open_file
from imshard.sources.user_tables import names_paths
from imshard.store.annotations import LABEL, PERSON, list_entries, read_log
from imshard.store.backends import Chunks, open_objects
from imshard.store.locations import absolute, is_remote, parent, to_native, to_text
from imshard.store.pages import read_page, stored_files
from imshard.store.rows import SKIPPED, gather_rows, has_status

_OWN_BEGINNINGS = (b'"id","path","width","height","label","cluster","size","format",', b"<title>imshard")
"""What an exported CSV file or a report has near its start. A spreadsheet that saves the first drops the quotes."""
_HEAD_BYTES = 1 << 16


def output_location(state: State, file: str | os.PathLike[str], config: str | os.PathLike[str] | None = None) -> str:
    """Where `file` really is. Raises UsageError if that is in the store, or is a source or a label file.

    `config` is a settings file, whose sources and labels count although no run may have read them yet.
    """
    location = _real(absolute(file))
    with _writing(location):
        clash = _clash(state, location, config)
    if clash:
        raise UsageError(f"Cannot write {absolute(file)}: it {clash}. Choose another name.")
    return location


def write_output(location: str, chunks: Chunks) -> None:
    """Write to a place that `output_location` gave."""
    with _writing(location):
        open_objects(parent(location)).put(to_native(location).rpartition("/")[2], chunks)


@contextmanager
def _writing(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ImshardError(f"Cannot write {location}: {error.strerror or error}.") from None


def _clash(state: State, location: str, config: str | os.PathLike[str] | None) -> str | None:
    store, manifest = state.store, state.manifest
    places = {_identity(each) for each in _with_parents(location)}
    if _identity(store.location) in places:
        return "is inside the store"
    sources, target = [each.location for each in manifest.sources], _identity(location)
    with suppress(UsageError):  # Settings that cannot be read name nothing.
        settings = resolve(read_layers(file=config))
        sources += map(absolute, settings.sources)
        if settings.label_file and target == _identity(absolute(settings.label_file)):
            return "is a file of labels"
    if target in map(_identity, [*sources, *manifest.columns]):
        return "is one of the store's sources"
    found = list_files([location], retries=Limits().retries)
    if has_status(found, "missing", SKIPPED)[0]:
        return None
    if target in map(_identity, _label_files(state)):
        return "is a file of labels"
    if target in map(_identity, _files_of_size(state, found["size"][0].as_py())):
        return "is one of the store's sources, or of its own files"
    if not found["size"][0].as_py():
        return None
    is_own, is_table = _examine(location)
    if not is_own and places & {_identity(split_glob(source)[0]) for source in sources}:
        return "is a file in one of the store's sources"
    return "is a list of images or labels that imshard did not write" if is_table and not is_own else None


def _label_files(state: State) -> list[str]:
    return [author for author in pc.unique(read_log(state.store, LABEL)["author"]).to_pylist() if author != PERSON]


def _files_of_size(state: State, size: int) -> Iterator[str]:
    """Whatever a link could be another name of: containers, and the listed and stored files of this size."""
    store = state.store
    for page in state.manifest.pages:
        rows = gather_rows(store, read_page(store, page), ["path", "container", "size", "status"], indexed=False)
        plain = rows.filter(pc.and_(pc.equal(rows["size"], size), pc.is_null(rows["container"])))
        yield from {name for chunk in rows["container"].chunks for name in chunk.dictionary.to_pylist()}
        yield from plain["path"].filter(~has_status(plain, SKIPPED)).to_pylist()
    stored = chain(stored_files(store, state.manifest), (entry.file for entry in list_entries(store)))
    yield from (f"{store.location}/{file.name}" for file in stored if file.size == size)


def _examine(location: str) -> tuple[bool, bool]:
    """Whether a file is an earlier output, and whether it is a table that could be a source or a label file."""
    with open_file(location, Limits().retries) as file:
        head = file.read(_HEAD_BYTES)
    if not head.startswith(b"PAR1"):
        return any(mark in head[:1024] for mark in _OWN_BEGINNINGS), names_paths(head)
    with closing(Parquet(location, Limits())) as table, suppress(pa.ArrowInvalid):
        return table.is_export, table.content_column is not None or table.names_paths
    return False, False


def _real(location: str) -> str:
    if is_remote(location):
        return location.replace("s3a://", "s3://", 1)
    return to_text(os.path.realpath(to_native(location)))


def _identity(location: str) -> object:
    """Equal for all the names of one file or folder: through links, other mounts and other letter case."""
    with suppress(OSError, ValueError):
        if not is_remote(location):
            facts = os.stat(to_native(location))
            return facts.st_dev, facts.st_ino
    return _real(location)


def _with_parents(location: str) -> Iterator[str]:
    yield location
    if location != "/" and not parent(location).endswith(":/"):
        yield from _with_parents(parent(location))
