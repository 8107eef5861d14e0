"""List one source of any kind: a folder, a glob, a prefix, a list of files, or a single file."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.config import Limits
from imshard.errors import ImageError, SourceError
from imshard.sources.containers import container_class
from imshard.sources.containers.parquet import Parquet
from imshard.sources.folders import Tree
from imshard.sources.globs import matches, split_glob, to_regex
from imshard.sources.listing import LISTING, ListingBuilder, with_value
from imshard.sources.lists import ListFile
from imshard.sources.named_files import list_files
from imshard.sources.names import ANY_ENDING, ARCHIVE
from imshard.sources.prefixes import Prefix
from imshard.sources.reading import container_failure
from imshard.sources.stretches import Context, Detour, Listed, Stretch, walk_all
from imshard.sources.user_tables import TEXT_SUFFIXES
from imshard.store.kinds import VECTOR
from imshard.store.locations import is_remote, parent, to_native
from imshard.store.records import Source
from imshard.store.rows import SKIPPED, has_status


def list_source(source: Source, *, store: str, retries: int) -> pa.Table:
    """The whole of a source in one table, listed by this process."""
    context = Context(source, store, retries)
    found = walk_all([Root()], lambda wave: (walk(each.stretch, context) for each in wave))
    return pa.concat_tables([LISTING.empty_table(), *(each.listing for _, each in found)])


def walk(stretch: Stretch, context: Context) -> Iterator[Listed | Stretch | Detour]:
    """With only the files that pass the source's filters. Containers are not opened: each is of status `archive`."""
    try:
        for found in stretch.walk(context):
            yield (
                found._replace(listing=_filtered(context.source, found.listing)) if isinstance(found, Listed) else found
            )
    except OSError as error:
        raise SourceError(f"Cannot list {context.source.location}: {error.strerror or error}.") from error


def _filtered(source: Source, listing: pa.Table) -> pa.Table:
    keep = _passing(source, listing["path"]) | (has_status(listing, "unreadable") & ~_excluded(source, listing["path"]))
    if any("/" not in each.rstrip("/") for each in source.include):  # Its members may match where its name does not.
        keep |= has_status(listing, ARCHIVE) & _passing(source.replace(include=()), listing["path"])
    return with_value(listing if keep.all() else listing.filter(keep), "source", source.number)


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


class Root(Stretch):
    """Finds out what kind of source it is."""

    def walk(self, context: Context) -> Iterator[Listed | Stretch]:
        yield _begin(split_glob(context.source.location)[0], context.source, context.retries)


def _begin(root: str, source: Source, retries: int) -> Listed | Stretch:
    if not is_remote(root) and os.path.isdir(to_native(root)):
        return Tree.at(root, to_regex(source.exclude)) if source.exclude else Tree.at(root)
    may_be_prefix = is_remote(root) and not root.startswith("http")
    if may_be_prefix and not re.search(r"//.+/.*[.-](\w{2,7})$", root):
        return Prefix(root)
    single = list_files([root], retries=retries)
    if has_status(single, "missing")[0]:
        return Prefix(root) if may_be_prefix else Listed(LISTING.empty_table(), exists=False)
    if has_status(single, "unreadable")[0]:
        raise OSError(single["reason"][0].as_py())
    is_list = _is_list(root) and not _holds_content(root, retries)
    return ListFile(root, single["size"][0].as_py()) if is_list else Listed(single)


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
) -> Iterator[Listed]:
    """The members of a container in parts, or one row for the container itself that says why there are none.

    A file of vectors counts if the user `named` it, or if it was `found` among no images and is not imshard's export.
    `opened` is called once the file has answered.
    """
    begun = False
    try:
        with closing(container_class(location)(location, limits)) as container:
            opened()
            exported = isinstance(container, Parquet) and container.is_export
            takes_vectors = vectors == "named" or (vectors == "found" and not exported)
            for listing, columns, _ in container.members():
                if not len(listing) or (listing["format"][0].as_py() == VECTOR and not takes_vectors):
                    break
                yield Listed(with_value(with_value(listing, "container", location), "stamp", stamp), columns)
                begun = True
    except Exception as error:  # Each format has its own types for a bad file.
        failed = failed_container(location, container_failure(error)).listing
        # Among its members, a row without their stamp has the container opened again by the next run.
        yield Listed(with_value(failed, "container", location) if begun else failed)
    else:
        if not begun:
            yield failed_container(location, ImageError("nothing to index was found in it", SKIPPED))


def failed_container(location: str, failure: ImageError) -> Listed:
    alone = ListingBuilder()
    alone.add(location, 0, 0, "unreadable" if failure.status == "missing" else failure.status, str(failure))
    return Listed(alone.table())
