"""Read a file of labels, and find the image that each row names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.errors import UsageError
from imshard.snapshot.label_text import tidy_names
from imshard.snapshot.state import State
from imshard.sources.globs import split_glob
from imshard.sources.user_tables import read_user_table
from imshard.store.locations import absolute, parent

_NOT_PLAIN = r"^~|//|/$|(^|/)\.\.?(/|$)"
"""Paths that joining to a folder does not make absolute and normal."""


def read_labels(file: str, retries: int) -> pa.Table:
    """The rows that have both a `path` and a `label`."""
    location = absolute(file)
    try:
        table = read_user_table(location, ["path", "label"], retries)
    except OSError as error:
        raise UsageError(
            f"Cannot read the labels in {location}: {error.strerror or error}. Give 'folders', or a table's path."
        ) from None
    table = pa.table({"path": table["path"], "label": tidy_names(table["label"])}).drop_null()
    refuse_conflicts(table, "path", location)
    return table


def find_images(written: pa.Array, state: State, location: str) -> pa.Array:
    """The place of the image at each path that the file at `location` has `written`, or null.

    A relative path starts from the file's folder if it can, and otherwise from a source or the working folder.
    A file inside a source means that source.
    """
    roots = [split_glob(source.location)[0] for source in state.manifest.sources]
    # Another source may have files of the same names, which must not stand in for those that are away.
    own = [root for root in roots if location.startswith(f"{root}/")]
    bases = dict.fromkeys([parent(location), *(own or roots), *map(parent, own or roots), absolute(".")])
    spellings = _spellings(written)
    is_relative = not pc.all(pc.match_substring_regex(written, r"^(/|\w+://)")).as_py()
    near, *far = (_find(spellings, base, state) for base in (bases if is_relative else ["/"]))
    found = near
    for each in far:
        if (row := pc.index(pc.and_(pc.is_null(near), pc.not_equal(found, each)), True).as_py()) >= 0:
            _, (one, other) = state.names_at(np.array([found[row].as_py(), each[row].as_py()]))
            raise UsageError(
                f"The row {written[row]} of {location} fits both {one} and {other}. "
                "Write enough of each path to tell them apart."
            )
        found = pc.coalesce(found, each)
    return found


def refuse_conflicts(table: pa.Table, key: str, location: str) -> None:
    first = table["label"].take(pc.index_in(table[key], table[key], skip_nulls=True))
    if (row := pc.index(pc.not_equal(first, table["label"]), True).as_py()) >= 0:
        raise UsageError(
            f"{location} labels {table['path'][row]} both '{first[row]}' and '{table['label'][row]}'. Keep one of them."
        )


def _find(spellings: list[pa.Array], base: str, state: State) -> pa.Array:
    found = pa.nulls(len(spellings[0]), pa.int64())
    for spelling in spellings:
        if found.null_count:
            places = state.places_of_paths(_from_base(spelling, base))
            found = pc.coalesce(found, pa.array(places, mask=places < 0))
    return found


def _spellings(paths: pa.Array) -> list[pa.Array]:
    """The paths as written, then as another system would write their separators and accents."""
    slashed, spellings = pc.replace_substring(paths, "\\", "/"), [paths]
    for spelling in (slashed, pc.utf8_normalize(slashed, "NFC"), pc.utf8_normalize(slashed, "NFD")):
        if spelling not in spellings:
            spellings.append(spelling)
    return spellings


def _from_base(paths: pa.Array, base: str) -> pa.Array:
    """`absolute` for a column of paths. Only the unusual ones pass through Python."""
    folder, separator = (pa.scalar(text, paths.type) for text in (base.rstrip("/"), "/"))
    joined = pc.if_else(pc.starts_with(paths, "/"), paths, pc.binary_join_element_wise(folder, paths, separator))
    odd = np.asarray(pc.match_substring_regex(paths, _NOT_PLAIN)) | base.startswith("file://")
    resolved = pa.array((absolute(path.as_py(), base) for path in paths.filter(odd)), paths.type)
    return pc.replace_with_mask(joined, odd, resolved)
