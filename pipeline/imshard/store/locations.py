"""Paths and URLs as text that Arrow, JSON and CSV can hold, whatever bytes a file's name has."""

import os
import re
from urllib.parse import quote_from_bytes, unquote_to_bytes

from imshard.errors import UsageError

Location = str | os.PathLike[str]

_FILE = "file://"
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


def is_remote(location: str) -> bool:
    """Whether the location is in an object store or on a web server."""
    return location[:1] != "/" and not location.startswith(_FILE) and _SCHEME.match(location) is not None


def to_text(path: str) -> str:
    """A path as it is stored: itself, or a file:// URL if its name is not valid UTF-8."""
    try:
        path.encode()
    except UnicodeEncodeError:
        return as_file_url(path)
    return path


def as_file_url(path: str) -> str:
    return _FILE + quote_from_bytes(os.fsencode(path), safe="/#")


def to_native(location: str) -> str:
    """The inverse of `to_text`: what `open` takes."""
    return os.fsdecode(unquote_to_bytes(location[len(_FILE) :])) if location.startswith(_FILE) else location


def absolute(location: str | os.PathLike[str], base: str | None = None) -> str:
    """A location as a user gave it, in stored form. A relative one starts from `base`, or the working folder."""
    text = os.fspath(location)
    if base and is_remote(base) and not _SCHEME.match(text) and not text.startswith("/"):
        text = f"{base}/{text.removeprefix('./')}"
    if not is_remote(text):
        return to_text(os.path.abspath(os.path.join(to_native(base or ""), os.path.expanduser(to_native(text)))))
    if re.match(r"(?!abfs)[^/]+//[^/]*@", text):
        raise UsageError("A URL may not hold credentials, since the store records it. Set them in the environment.")
    return text.rstrip("/")


def parent(location: str) -> str:
    """The folder or prefix that holds a location."""
    return location.rpartition("/")[0] or "/"
