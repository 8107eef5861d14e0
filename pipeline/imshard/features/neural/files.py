"""Find a model's file, on this machine or on Hugging Face, and name it by its hash."""

import hashlib
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from imshard.errors import ModelError
from imshard.features.neural.runtime import first_line
from imshard.system.environment import cache_folder
from imshard.system.whole_files import whole_file

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_local(model: str) -> bool:
    """Whether `model` is a path on this machine that exists."""
    return os.path.exists(os.path.expanduser(model))


def locate(model: str, name: str) -> Path:
    """The file `name` of a folder or a Hugging Face repository, or `model` itself if that is a file."""
    if is_local(model):
        path = Path(model).expanduser()
        path = path / name if path.is_dir() else path
        if not path.is_file():
            raise ModelError(f"The model folder {model} holds no {name}. Copy that file into it.")
        return path
    if not _HUB_NAME.fullmatch(model):
        raise ModelError(f"Model '{model}' is neither a path that exists nor a Hugging Face name such as owner/model.")
    note = _note(model, name)
    if not (note.is_file() and Path(note.read_text()).is_file()):
        write_atomically(note, str(_download(model, name)).encode())
    return Path(note.read_text())


def checked_hash(paths: Sequence[Path], expected: str | None) -> str:
    """The SHA-256 of the files' bytes, one file after another, which must be `expected` if that is given."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        except OSError as error:
            raise ModelError(f"Cannot read the model file {path}: {error.strerror}.") from error
    found = digest.hexdigest()
    if expected not in (None, found):
        raise ModelError(
            f"{paths[0]} has SHA-256 {found[:12]}, but the features were made with weights {str(expected)[:12]}. "
            "Point the descriptor's `model` setting at those weights, or index into a new store."
        )
    return found


def write_atomically(path: Path, content: bytes) -> None:
    """Write a cache file so that a reader sees all of it or none."""
    try:
        with whole_file(path) as file:
            file.write(content)
    except OSError as error:
        raise ModelError(
            f"Cannot write to the cache {path.parent}: {error.strerror}. Set XDG_CACHE_HOME to a writable folder."
        ) from error


def _note(model: str, name: str) -> Path:
    """Where a download's path is noted, so that finding it again needs neither the hub nor its slow import."""
    return cache_folder() / "downloads" / quote(f"{model}/{name}", safe="")


def _download(model: str, name: str) -> Path:
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(model, name)
        if isinstance(cached, str):
            return Path(cached).absolute()
        # A download retries for half a minute when there is no network. This request fails at once.
        hub.get_hf_file_metadata(hub.hf_hub_url(model, name), timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        log.info("Downloading %s from Hugging Face", model)
        return Path(hub.hf_hub_download(model, name)).absolute()
    except Exception as error:  # The exception types are those of an HTTP client that changes between versions.
        raise ModelError(
            f"Cannot download {name} of '{model}' from Hugging Face ({first_line(error)}). Check the name and the "
            "network, or copy that file into a folder and give the folder as the descriptor's `model` setting."
        ) from error
