"""Before a remote worker is given files, make sure that it has the run's version, store, sources and models.

A worker without a source's mount would otherwise report every file as missing. Models travel through the store,
so workers need no internet. Those that join later make the same check before their first shard.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from imshard import __version__
from imshard.errors import ImshardError, ModelError, RunError, SourceError, StoreError
from imshard.execution.job import Job
from imshard.execution.sandbox import SandboxLost, call_sandboxed
from imshard.execution.workers import version_problem
from imshard.extraction.recipes import DESCRIBING, Recipe
from imshard.features import create_descriptor
from imshard.features.neural.files import write_atomically
from imshard.features.neural.network import Network
from imshard.sources.opening import open_file
from imshard.store.files import Store
from imshard.store.locations import is_remote, to_native
from imshard.store.records import Described, File, fingerprint
from imshard.system.environment import cache_folder

_SOURCES_TRIED = 32
_FILES_TRIED = 3
_RETRIES = 3

Examples = Mapping[int, Sequence[str]]
"""A few files or folders of each source."""


@dataclass(frozen=True)
class Needs:
    """What a worker must be able to do. The token tells one check from another, so that a worker makes each once."""

    version: str
    run: str
    token: File
    """Written by the driver: a worker that can read it has the same store, and not merely the same path."""
    store: Store = field(compare=False)
    files: tuple[str, ...]
    """One of each source, which the driver can open."""
    recipe: Recipe | None = field(compare=False)
    models: dict[str, dict[str, File]] = field(compare=False)
    """By descriptor key, then by name within the model's folder."""


def check_workers(job: Job, examples: Examples) -> None:
    """Raise RunError, naming a worker and its trouble, unless all can use the store and read files like these."""
    with preflight(job, examples, None):
        return


@contextmanager
def preflight(job: Job, examples: Examples, recipe: Recipe | None) -> Iterator[Needs | None]:
    """As `check_workers`, and every worker also loads the descriptors of `recipe`.

    The models stay in the store until the block ends; `gc` frees those of a killed run. Local workers need nothing.
    """
    if not job.workers.remote:
        yield None
        return
    job.workers.client  # noqa: B018  An unreachable cluster is reported before anything is uploaded.
    store, folder = job.store, job.folder("runs/plans")
    token = store.write(f"{folder}/token", [folder.encode()])
    models = {
        each.key: {name: store.write(f"{folder}/{each.key}/{name}", [path.read_bytes()]) for name, path in _parts(each)}
        for each in (recipe.loaded if recipe else ())
    }
    needs = Needs(__version__, job.workers.run, token, store, _readable(examples), recipe, models)
    try:
        job.workers.check_each(_meet, needs)
        yield needs
    finally:
        with suppress(OSError):
            for file in [token, *(file for parts in models.values() for file in parts.values())]:
                store.objects.delete(file.name)


def take_part(needs: Needs) -> Recipe | None:
    """In a task: check this worker, and give any recipe as it follows it, with its own copies of the models."""
    from distributed import get_worker

    try:
        return _meet(needs)
    except ImshardError as error:
        raise RunError(f"Worker {get_worker().address} cannot take part. {error}") from None


def _parts(described: Described) -> list[tuple[str, Path]]:
    descriptor = create_descriptor(described.name, described.options)
    return list(descriptor.parts().items()) if isinstance(descriptor, Network) else []


def examples_among(rows: pa.Table) -> Examples:
    sources, examples = rows["source"].to_numpy(), {}
    for source in np.unique(sources)[:_SOURCES_TRIED].tolist():
        own = np.flatnonzero(sources == source)
        some = rows.select(["container", "path"]).take(own[np.linspace(0, len(own) - 1, _FILES_TRIED).astype(np.int64)])
        examples[source] = [row["container"] or row["path"] for row in some.to_pylist()]
    return examples


def _readable(examples: Examples) -> tuple[str, ...]:
    """One for each source, of those that this process can read."""

    def is_readable(location: str) -> bool:
        is_plain = is_remote(location) or os.path.isfile(to_native(location)) or os.path.isdir(to_native(location))
        return is_plain and not _unreadable(location)

    found = (next(filter(is_readable, each[:_FILES_TRIED]), None) for each in list(examples.values())[:_SOURCES_TRIED])
    return tuple(filter(None, found))


def _unreadable(location: str) -> str | None:
    try:
        if not is_remote(location) and os.path.isdir(to_native(location)):
            with os.scandir(to_native(location)) as entries:
                return None if next(entries, None) else "it is empty there"  # As a mount point is.
        with open_file(location, _RETRIES) as file:
            file.read(1)
    except OSError as error:
        return str(error.strerror or error)
    return None


@lru_cache(maxsize=8)
def _meet(needs: Needs) -> Recipe | None:
    if problem := version_problem(__version__, needs.version):
        raise RunError(problem)
    _try_store(needs.store, needs.token)
    for location in needs.files:
        if reason := _unreadable(location):
            raise SourceError(f"It cannot read {location}: {reason}. Give it the same mounts and credentials.")
    if needs.recipe is None:
        return None
    descriptors = (_delivered(needs.store, each, needs.models.get(each.key)) for each in needs.recipe.descriptors)
    recipe = replace(needs.recipe, descriptors=tuple(descriptors))
    with suppress(SandboxLost):  # It may have been killed from outside; extraction knows how to tell.
        call_sandboxed(needs.run, recipe.limits.stall_seconds, f"{DESCRIBING}:load_descriptors", recipe)
    return recipe


def _try_store(store: Store, token: File) -> None:
    probe, verb = store.new_try(token.name.rpartition("/")[0]), "read"
    try:
        store.objects.get(token.name)
        verb = "write to"
        store.objects.put(probe, [b""])
    except OSError as error:
        raise StoreError(
            f"It cannot {verb} the store {store.location}: {error.strerror or error}. "
            "Every worker needs the store, on a shared mount or in a bucket."
        ) from None
    with suppress(OSError):  # Workers need no right to delete.
        store.objects.delete(probe)


def _delivered(store: Store, described: Described, parts: dict[str, File] | None) -> Described:
    """The descriptor, loading from a checked copy of its model in this machine's cache."""
    if not parts:
        return described
    folder = cache_folder() / "delivered" / fingerprint({name: file.checksum for name, file in parts.items()})
    for name, file in parts.items():
        if not _holds(folder / name, file):
            write_atomically(folder / name, store.read(file))
    descriptor = create_descriptor(described.name, described.options)
    if not isinstance(descriptor, Network):
        raise ModelError(f"Its descriptor '{described.name}' is not the one that this run has.")
    return described.replace(options=descriptor.delivered(folder).model_dump(mode="json"))


def _holds(path: Path, file: File) -> bool:
    try:
        return File.of(file.name, path.read_bytes()) == file
    except OSError:
        return False
