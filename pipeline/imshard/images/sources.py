"""List one source of any kind: a folder, a glob, a prefix, a list of files, or a single file."""

import os
import re
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.config import Limits
from imshard.errors import SourceError
from imshard.images.containers import open_container
from imshard.images.containers.base import Members
from imshard.images.containers.parquet import Parquet
from imshard.images.folders import list_files, list_folder, list_prefix
from imshard.images.listing import LISTING, VECTOR, ListingBuilder, with_value
from imshard.images.patterns import matches, split_glob, to_regex
from imshard.images.reading import container_failure
from imshard.images.user_tables import TEXT_SUFFIXES, read_user_table
from imshard.locations import absolute, is_remote, parent, to_native
from imshard.store.records import Source
from imshard.store.rows import SKIPPED, has_status


class Listed(NamedTuple):
    listing: pa.Table
    columns: pa.Table | None = None
    """A list's own columns, with `path`."""
    exists: bool = True


def list_source(source: Source, *, store: str, retries: int) -> Listed:
    """The source's files that pass its filters. Containers are not opened: each is a row of status `archive`."""
    root, glob = split_glob(source.location)
    try:
        listing, columns, exists = _list_root(root, source, store, retries)
    except OSError as error:
        raise SourceError(f"Cannot list {source.location}: {error.strerror or error}.") from error
    keep = np.ones(len(listing), bool)
    base = parent(root) if _is_list(root) else root
    if glob:
        keep &= matches(listing["path"], base, [glob], anchored=True)
    if source.include:
        keep &= matches(listing["path"], base, source.include)
    if glob or source.include:
        keep |= has_status(listing, "unreadable")  # A folder that cannot be read may hold matches.
    if source.exclude:
        keep &= ~matches(listing["path"], base, source.exclude)
    return Listed(with_value(listing if keep.all() else listing.filter(keep), "source", source.number), columns, exists)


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


def list_container(location: str, stamp: int, vectors: bool, limits: Limits) -> Members:
    """The members of a container, or one row for the container itself that says why there are none.

    A file of `vectors` counts only where the caller allows it: an export may lie among the photographs.
    """
    alone = ListingBuilder()
    try:
        with closing(open_container(location, limits)) as container:
            listing, columns = container.members()
    except Exception as error:  # Each format has its own types for a bad file.
        failure = container_failure(error)
        alone.add(location, 0, 0, "unreadable" if failure.status == "missing" else failure.status, str(failure))
        return Members(alone.table())
    if not len(listing) or (not vectors and listing["format"][0].as_py() == VECTOR):
        alone.add(location, 0, 0, SKIPPED, "nothing to index was found in it")
        return Members(alone.table())
    return Members(with_value(with_value(listing, "container", location), "stamp", stamp), columns)
