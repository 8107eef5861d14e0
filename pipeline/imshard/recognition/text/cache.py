"""Models that are built on first use, and kept as plain arrays in the cache folder."""

import io
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from zipfile import BadZipFile

import numpy as np

from imshard.system.environment import cache_folder

log = logging.getLogger(__name__)

VERSION = 3
"""Raise it when features or training change, so that cached models are built again."""


def cached_arrays(name: str, build: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The arrays that are kept under `name`. If they are absent or damaged, those that `build` gives."""
    file = cache_folder() / "text" / f"{name}-{VERSION}.npz"
    with suppress(OSError, ValueError, EOFError, BadZipFile), file.open("rb") as kept, np.load(kept) as saved:
        return dict(saved)
    from imshard.features.neural.files import write_atomically

    log.warning("Building a model from fonts, which takes about half a minute. It will be kept in %s.", file)
    write_atomically(file, b"")  # A cache that cannot be written is better reported before the work than after.
    arrays, content = build(), io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(file, content.getvalue())
    return arrays
