"""List one source of any kind: a folder, a glob, a prefix, a list of files, or a single file."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.errors import ImageError, SourceError
from imshard.sources.containers import container_class
from imshard.sources.containers.base import Members
from imshard.sources.containers.parquet import Parquet
from imshard.sources.folders import list_folder
from imshard.sources.globs import matches, split_glob, to_regex
from imshard.sources.listing import LISTING, ListingBuilder, with_value
from imshard.sources.named_files import list_files, list_prefix
from imshard.sources.names import ANY_ENDING, ARCHIVE
from imshard.sources.reading import container_failure
from imshard.sources.user_tables import TEXT_SUFFIXES, read_user_table
from imshard.store.kinds import VECTOR
from imshard.store.locations import absolute, is_remote, parent, to_native
from imshard.store.records import Source
from imshard.store.rows import SKIPPED, has_status


class Listed(NamedTuple):
    listing: pa.Table
    columns: pa.Table | None = None
    """A list's own columns, with `path`."""
    exists: bool = True


def list_source(source: Source, *, store: str, retries: int) -> Listed:
    """The source's files that pass its filters. Containers are not opened: each is a row of status `archive`."""
    root, _ = split_glob(source.location)
    try:
        listing, columns, exists = _list_root(root, source, store, retries)
    except OSError as error:
        raise SourceError(f"Cannot list {source.location}: {error.strerror or error}.") from error
    keep = _passing(source, listing["path"]) | (has_status(listing, "unreadable") & ~_excluded(source, listing["path"]))
    if any("/" not in each.rstrip("/") for each in source.include):  # Its members may match where its name does not.
        keep |= has_status(listing, ARCHIVE) & _passing(source.replace(include=()), listing["path"])
    return Listed(with_value(listing if keep.all() else listing.filter(keep), "source", source.number), columns, exists)


def filter_members(source: Source, members: pa.Table) -> pa.Table:
    """To a source's filters, a container is a folder."""
    if not (source.include or source.exclude) or members["container"].null_count:
        return members
    paths = pc.replace_substring_regex(members["path"], f"({ANY_ENDING})#", r"\1/")
    return members.filter(_passing(source, paths))


def _passing(source: Source, paths: pa.ChunkedArray) -> NDArray[np.bool_]:
    root, glob = split_glob(source.location)
    keep = ~_excluded(source, paths)
    if glob:
        keep &= matches(paths, root, [glob], anchored=True)
    return keep & matches(paths, _base(source), source.include) if source.include else keep


def _excluded(source: Source, paths: pa.ChunkedArray) -> NDArray[np.bool_]:
    return matches(paths, _base(source), source.exclude) if source.exclude else np.zeros(len(paths), bool)


def _base(source: Source) -> str:
    """Where the paths that filters see begin."""
    root, _ = split_glob(source.location)
    return parent(root) if _is_list(root) else root


def _list_root(root: str, source: Source, store: str, retries: int) -> Listed:
    if not is_remote(root) and os.path.isdir(to_native(root)):
        excluded = re.compile(to_regex(source.exclude) if source.exclude else "(?!)")
        listing = list_folder(root, store=store, wanted=lambda folder: not excluded.match(folder[len(root) + 1 :]))
        return Listed(listing)
    if is_remote(root) and not root.startswith("http") and not re.search(r"//.+/.*[.-](\w{2,7})$", root):
        return _list_prefix(root, store, retries)
    single = list_files([root], retries=retries)
    if has_status(single, "missing")[0]:
        is_prefix = is_remote(root) and not root.startswith("http")
        return _list_prefix(root, store, retries) if is_prefix else Listed(LISTING.empty_table(), exists=False)
    if has_status(single, "unreadable")[0]:
        raise OSError(single["reason"][0].as_py())
    if _is_list(root) and not _holds_content(root, retries):
        table = read_user_table(root, ["path"], retries)
        table = table.filter(pc.is_valid(table["path"]))
        base = parent(root)
        named = (absolute(path, base) for chunk in table["path"].chunks for path in chunk.to_pylist())
        listing = list_files(named, retries=retries)
        columns = table.set_column(table.column_names.index("path"), "path", listing["path"])
        return Listed(listing, columns if columns.num_columns > 1 else None)
    return Listed(single)


def _list_prefix(url: str, store: str, retries: int) -> Listed:
    listing = list_prefix(url, store=store, retries=retries)
    return Listed(listing, exists=len(listing) > 0)


def _is_list(location: str) -> bool:
    return location.lower().endswith((*TEXT_SUFFIXES, ".parquet"))


def _holds_content(location: str, retries: int) -> bool:
    if not location.lower().endswith(".parquet"):
        return False
    with closing(Parquet(location, Limits(retries=retries))) as file:
        try:
            return file.content_column is not None
        except pa.ArrowInvalid:
            return False


def list_container(
    location: str,
    stamp: int,
    vectors: Literal["named", "found", "never"],
    limits: Limits,
    opened: Callable[[], None] = lambda: None,
) -> Members:
    """The members of a container, or one row for the container itself that says why there are none.

    A file of vectors counts if the user `named` it, or if it was `found` among no images and is not imshard's export.
    `opened` is called once the file has answered.
    """
    try:
        with closing(container_class(location)(location, limits)) as container:
            opened()
            exported = isinstance(container, Parquet) and container.is_export
            listing, columns = container.members()
    except Exception as error:  # Each format has its own types for a bad file.
        return failed_container(location, container_failure(error))
    if not len(listing) or (
        listing["format"][0].as_py() == VECTOR and not (vectors == "named" or (vectors == "found" and not exported))
    ):
        return failed_container(location, ImageError("nothing to index was found in it", SKIPPED))
    return Members(with_value(with_value(listing, "container", location), "stamp", stamp), columns)


def failed_container(location: str, failure: ImageError) -> Members:
    alone = ListingBuilder()
    alone.add(location, 0, 0, "unreadable" if failure.status == "missing" else failure.status, str(failure))
    return Members(alone.table())
