"""Walk a local folder tree in order of name, with many folders in hand at once wherever the disk keeps us waiting."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from imshard.sources.listing import ListingBuilder, status_of
from imshard.sources.names import is_system_name, judge_name
from imshard.store.locations import is_remote, to_native, to_text
from imshard.store.rows import SKIPPED

_STORE_FOLDERS = {"snapshots", "segments", "runs"}
_THREADS = 16
_WAITING = 3
"""Threads pay once a read takes this many times its own work. From a cache, they only fight for the interpreter."""
_FOLDERS_AT_ONCE, _FILES_AT_ONCE = 128, 50_000


class Folder(NamedTuple):
    path: str
    real: str
    """With no symbolic link in it."""


class Contents(NamedTuple):
    files: ListingBuilder
    folders: list[Folder]
    linked: list[Folder]


def list_folder(root: str, *, store: str = "", wanted: Callable[[str], bool] = lambda _: True) -> pa.Table:
    """Every file below a local folder, in order of name, except those of `store`. Links are followed once.

    A hidden or unreadable folder is one row. `wanted` says whether to enter a folder.
    """
    seen = {os.path.realpath(to_native(store))} if store and not is_remote(store) else set()

    def contents_of(folder: Folder) -> Contents:
        if folder.real in seen:
            return Contents(ListingBuilder(), [], [])
        seen.add(folder.real)
        files, *inner = _read_folder(folder)
        return Contents(files, *([each for each in kind if wanted(to_text(each.path))] for kind in inner))

    # Linked folders wait for the real ones, so that a file is listed under its own name where it can be.
    listing, tops = ListingBuilder(), deque([Folder(to_native(root), os.path.realpath(to_native(root)))])
    with ThreadPoolExecutor(_THREADS) as pool:
        while tops:
            for contents in _depth_first(tops.popleft(), contents_of, pool):
                listing.extend(contents.files)
                tops += contents.linked
    return listing.table()


def _depth_first(top: Folder, read: Callable[[Folder], Contents], pool: ThreadPoolExecutor) -> Iterator[Contents]:
    """A folder is read alone, and timed. If it was slow, as on a cold disk or a network, the next are read together."""
    todo: list[Folder | Contents] = [top]  # The next is last.
    together = 0
    while todo:
        if isinstance(last := todo[-1], Contents):
            todo.pop()
            yield last
        elif together:
            unread = ((at, each) for at in reversed(range(len(todo))) if isinstance(each := todo[at], Folder))
            chosen = dict(islice(unread, together))
            for at, contents in zip(chosen, pool.map(read, chosen.values()), strict=True):
                todo[at : at + 1] = [*reversed(contents.folders), contents]
            together = 0
        else:
            start, worked, contents = time.perf_counter(), time.thread_time(), read(last)
            if time.perf_counter() - start > _WAITING * (time.thread_time() - worked):
                together = min(_FOLDERS_AT_ONCE, _FILES_AT_ONCE // (1 + len(contents.files)))
            todo[-1:] = [*reversed(contents.folders), contents]


def _read_folder(folder: Folder) -> Contents:
    contents = Contents(ListingBuilder(), [], [])
    try:
        descriptor = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)  # The kernel then resolves its path only once.
        try:
            with os.scandir(descriptor) as scan:
                entries = {entry.name: entry for entry in scan}
            if entries.keys() >= _STORE_FOLDERS:
                contents.files.add(to_text(folder.path), 0, 0, SKIPPED, "an imshard store")
            else:
                _sort_entries(folder, entries, contents)
        finally:
            os.close(descriptor)
    except OSError as error:
        contents.files.add(to_text(folder.path), 0, 0, *status_of(error))
    return contents


def _sort_entries(folder: Folder, entries: dict[str, os.DirEntry[str]], contents: Contents) -> None:
    files, prefix, real_prefix = contents.files, os.path.join(folder.path, ""), os.path.join(folder.real, "")
    for name in sorted(entries):
        entry, native = entries[name], prefix + name
        path, is_link = to_text(native), entry.is_symlink()
        try:
            real = os.path.realpath(native) if is_link else real_prefix + name
            if not entry.is_dir():
                status, reason = judge_name(name)
                if status != SKIPPED:
                    files.add_local(path, entry.stat(), status, None if real == native else real)
                elif is_link and name[0] != "." and not os.path.exists(native):
                    files.add(path, 0, 0, "unreadable", "a link that leads nowhere")  # Perhaps to an offline mount.
                else:
                    files.add(path, 0, 0, status, reason)
            elif is_system_name(name):
                files.add(path, 0, 0, SKIPPED, "hidden or system folder")
            else:
                (contents.linked if is_link else contents.folders).append(Folder(native, real))
        except OSError as error:
            files.add(path, 0, 0, *status_of(error))
