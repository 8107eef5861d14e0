"""List the files of a folder, of a prefix in an object store, or that someone has named one by one."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import pyarrow as pa
import xxhash

from imshard.images.listing import ListingBuilder, is_system_name, judge_name, judge_path, stamp_of, status_of
from imshard.locations import is_remote, to_native, to_text
from imshard.store.rows import SKIPPED

_STORE_FOLDERS = {"snapshots", "segments"}


def list_folder(root: str, *, store: str = "", wanted: Callable[[str], bool] = lambda _: True) -> pa.Table:
    """Every file below a local folder, in order of name, except those of `store`. Links are followed once.

    A hidden or unreadable folder is one row. `wanted` says whether to enter a folder.
    """
    listing = ListingBuilder()
    seen = {os.path.realpath(to_native(store))} if store and not is_remote(store) else set()
    top = to_native(root)
    # Linked folders wait for the real ones, so that a file is listed under its own name where it can be.
    pending, linked = [(top, os.path.realpath(top))], deque[tuple[str, str]]()
    while pending or linked:
        folder, real = pending.pop() if pending else linked.popleft()
        if real in seen:
            continue
        seen.add(real)
        inner = [entry for entry in _list_entries(listing, folder, real) if wanted(to_text(entry.path))]
        pending += [(each.path, os.path.join(real, each.name)) for each in reversed(inner) if not each.is_symlink()]
        linked += [(each.path, os.path.realpath(each.path)) for each in inner if each.is_symlink()]
    return listing.table()


def _list_entries(listing: ListingBuilder, folder: str, real: str) -> list[os.DirEntry[str]]:
    """Add a folder's files to the listing, and return its folders."""
    try:
        with os.scandir(folder) as scan:
            entries = {entry.name: entry for entry in scan}
    except OSError as error:
        listing.add(to_text(folder), 0, 0, *status_of(error))
        return []
    if entries.keys() >= _STORE_FOLDERS and "runs" in entries:
        listing.add(to_text(folder), 0, 0, SKIPPED, "an imshard store")
        return []
    folders = []
    for name in sorted(entries):
        entry = entries[name]
        path = to_text(entry.path)
        try:
            if entry.is_dir():
                if is_system_name(name):
                    listing.add(path, 0, 0, SKIPPED, "hidden or system folder")
                else:
                    folders.append(entry)
                continue
            status, reason = judge_name(name)
            if status == SKIPPED and entry.is_symlink() and name[0] != "." and not os.path.exists(entry.path):
                listing.add(path, 0, 0, "unreadable", "a link that leads nowhere")  # Perhaps to an offline mount.
            elif status == SKIPPED:
                listing.add(path, 0, 0, status, reason)
            elif entry.is_symlink():
                _add_local(listing, path, entry.stat(), status, os.path.realpath(entry.path))
            else:
                _add_local(listing, path, entry.stat(), status, None if real == folder else f"{real}/{name}")
        except OSError as error:
            listing.add(path, 0, 0, *status_of(error))
    return folders


def _add_local(listing: ListingBuilder, path: str, facts: os.stat_result, status: str | None, real: str | None) -> None:
    if stat.S_ISREG(facts.st_mode):
        stamp = stamp_of(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
        listing.add(path, facts.st_size, stamp, status, None, real and to_text(real))
    else:
        listing.add(path, 0, 0, SKIPPED, "not a regular file")


def list_prefix(url: str, *, store: str, retries: int) -> pa.Table:
    """Every object under a prefix, except those of `store`. Raises OSError."""
    from imshard import remote

    listing = ListingBuilder()
    for entry in remote.list_objects(url, retries):
        path = f"{url}/{entry['path']}"
        status, reason = judge_path(entry["path"])
        if path.startswith(f"{store}/"):
            continue
        if status != SKIPPED and not remote.is_addressable(entry["path"]):
            listing.add(path, 0, 0, "unreadable", "its key holds //, /./ or /../; copy it to a key that does not")
        elif status != SKIPPED:
            listing.add(path, entry["size"], _remote_stamp(entry), status)
        elif entry["size"]:  # Empty objects stand for folders.
            listing.add(path, 0, 0, status, reason)
    return listing.table()


def _remote_stamp(entry: Mapping[str, Any]) -> int:
    version = (entry["e_tag"] or "").strip('"') or str(entry["last_modified"])
    return stamp_of(entry["size"], xxhash.xxh3_64_intdigest(version.encode()))


def list_files(paths: Iterable[str], *, retries: int) -> pa.Table:
    """One row for each named file, in order. Someone chose it, so its suffix does not rule it out."""
    listing = ListingBuilder()
    real_folders: dict[str, str] = {}

    def describe(url: str) -> Any:
        from imshard import remote

        try:
            return remote.describe(url, retries)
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
                        listing.add(path, entry["size"], _remote_stamp(entry), status)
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
    _add_local(listing, path, facts, status, None if real == native else real)
