"""What a file's name says it is: an image, a container, or something to skip."""

import re

from imshard.store.rows import SKIPPED

CONTAINERS = {
    (".tar", ".tar.gz", ".tgz"): "tar:Tar",
    (".zip",): "zip:Zip",
    (".parquet",): "parquet:Parquet",
    ("idx3-ubyte", "idx3-ubyte.gz"): "idx:Idx",
}
"""The class in `containers` for each ending."""
ENDINGS = tuple(ending for endings in CONTAINERS for ending in endings)
ANY_ENDING = f"(?i:{'|'.join(map(re.escape, ENDINGS))})"
"""As a pattern. In a member's path, # follows it."""
IMAGE_SUFFIXES = frozenset(
    ("jpg", "jpeg", "jpe", "jfif", "jif", "pjpeg", "mpo", "png", "apng", "gif", "bmp", "dib", "webp", "tif", "tiff")
).union(("avif", "avifs", "heic", "heif", "hif", "jp2", "j2k", "ppm", "pgm", "pbm", "pnm", "ico", "psd", "qoi", "tga"))
ARCHIVE = "archive"
"""The status of a file that may hold images, until it is opened."""

_SYSTEM_FOLDERS = frozenset(
    ["@eadir", "__macosx", "$recycle.bin", "#recycle", "#snapshot", "system volume information"]
)


def is_system_name(name: str) -> bool:
    """Whether a file or folder is hidden, or belongs to an operating system or a file server."""
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in _SYSTEM_FOLDERS


def judge_name(name: str) -> tuple[str | None, str | None]:
    """The status and reason that a file's name decides. The bytes, not the suffix, decide an image's format."""
    _, dot, suffix = name.rpartition(".")
    if name.startswith("."):
        return SKIPPED, "hidden file"
    if dot and suffix.lower() in IMAGE_SUFFIXES:
        return None, None
    if name.lower().endswith(ENDINGS):
        return ARCHIVE, None
    return SKIPPED, "not named like an image"


def judge_path(relative: str) -> tuple[str | None, str | None]:
    """`judge_name` for a key in a bucket or a member of an archive, where folders are only prefixes."""
    *folders, name = relative.split("/")
    return (SKIPPED, "in a hidden or system folder") if any(map(is_system_name, folders)) else judge_name(name)
