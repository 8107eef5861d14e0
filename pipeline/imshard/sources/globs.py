"""Globs, as sources and as filters. Letter case is ignored, since cameras write both `.jpg` and `.JPG`."""

import os
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.store.locations import is_remote, to_native

_TOKENS = re.compile(r"\*\*/|\*\*|\*|\?|\[!?[^\]/]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def split_glob(location: str) -> tuple[str, str | None]:
    """A source's root, and the glob below it if it has one. A path that exists is never a glob."""
    remote = is_remote(location)
    parts = location.split("/")
    for depth, part in enumerate(parts):
        if re.search(r"\*" if remote else r"[*?]|\[.+\]", part) and (
            remote or not os.path.lexists(to_native("/".join(parts[: depth + 1])))
        ):
            return "/".join(parts[:depth]) or "/", "/".join(parts[depth:])
    return location, None


def to_regex(globs: Sequence[str], *, anchored: bool = False) -> str:
    """Match a relative path that one of the globs names, or that lies in a folder that one names.

    Unless `anchored`, a glob with no slash in it matches a name at any depth.
    """
    choices = []
    for glob in globs:
        start = "" if anchored or "/" in glob.rstrip("/") else "(?:.*/)?"
        choices.append(start + "".join(map(_translate, _TOKENS.findall(glob.removeprefix("./").strip("/")))))
    return f"(?is)^(?:{'|'.join(choices)})(?:/|$)"


def _translate(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if len(token) == 1:
        return re.escape(token) if token.isascii() and token.isprintable() else token
    # Brackets are a set of characters, and also themselves, as in "scan[1].jpg".
    members = re.sub(r"([\\\[^])", r"\\\1", token[1:-1])
    return f"(?:[{'^' + members[1:] if members[0] == '!' and members[1:] else members}]|{re.escape(token)})"


def matches(paths: pa.ChunkedArray, root: str, globs: Sequence[str], *, anchored: bool = False) -> NDArray[np.bool_]:
    """Which paths match, taken relative to `root`. The root itself may be given in a glob, too."""
    prefix = root.rstrip("/") + "/"
    start = "^(?:file://)?(?:" + "".join(
        _translate(letter) if letter not in "*?" else f"[{letter}]" for letter in prefix
    )
    relative = pc.replace_substring_regex(paths, start + ")?", "", max_replacements=1)
    regex = to_regex(
        [glob.replace(prefix, "/", 1) if glob.startswith(prefix) else glob for glob in globs], anchored=anchored
    )
    return np.asarray(pc.match_substring_regex(relative, regex))
