"""List the files that someone has named one by one."""

import os
import stat
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import pyarrow as pa
import xxhash

import imshard.store
from imshard.sources.listing import ListingBuilder, stamp_of, status_of
from imshard.sources.names import judge_name
from imshard.store.locations import is_remote, to_native
from imshard.store.rows import SKIPPED


def remote_stamp(entry: Mapping[str, Any]) -> int:
    version = (entry["e_tag"] or "").strip('"') or str(entry["last_modified"])
    return stamp_of(entry["size"], xxhash.xxh3_64_intdigest(version.encode()))


def list_files(paths: Iterable[str], *, retries: int) -> pa.Table:
    """One row for each named file, in order. Someone chose it, so its suffix does not rule it out."""
    listing = ListingBuilder()
    real_folders: dict[str, str] = {}

    def describe(url: str) -> Any:
        try:
            return imshard.store.buckets.describe(url, retries)
        except OSError as error:
            return error

    paths = iter(paths)
    with ThreadPoolExecutor(64) as pool:
        while batch := list(islice(paths, 4096)):
            described = {path: pool.submit(describe, path) for path in batch if is_remote(path)}
            for path in batch:
                judged = judge_name(path.rpartition("/")[2])[0]
                status = None if judged == SKIPPED else judged
                try:
                    if path not in described:
                        _add_named(listing, path, status, real_folders)
                    elif isinstance(entry := described[path].result(), OSError):
                        raise entry
                    else:
                        listing.add(path, entry["size"], remote_stamp(entry), status)
                except OSError as error:
                    listing.add(path, 0, 0, *status_of(error))
    return listing.table()


def _add_named(listing: ListingBuilder, path: str, status: str | None, real_folders: dict[str, str]) -> None:
    native = to_native(path)
    if "\0" in native:
        raise FileNotFoundError
    folder, name = os.path.split(native)
    facts = os.lstat(native)
    if stat.S_ISLNK(facts.st_mode):
        facts, real = os.stat(native), os.path.realpath(native)
    else:
        if folder not in real_folders:
            real_folders[folder] = os.path.realpath(folder)
        real = os.path.join(real_folders[folder], name)
    listing.add_local(path, facts, status, None if real == native else real)
