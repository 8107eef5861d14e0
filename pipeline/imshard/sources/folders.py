"""Walk a local folder tree in order of name, with many folders in hand at once wherever the disk keeps us waiting."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import PurePath
from typing import Any, NamedTuple

from imshard.sources import stretches
from imshard.sources.listing import ListingBuilder, status_of
from imshard.sources.names import is_system_name, judge_name
from imshard.sources.stretches import Context, Detour, Listed, Stretch
from imshard.store.locations import is_remote, to_native, to_text
from imshard.store.rows import SKIPPED

_STORE_FOLDERS = {"snapshots", "segments", "runs"}
_THREADS = 16
_WAITING = 3
"""Threads pay once a read takes this many times its own work. From a cache, they only fight for the interpreter."""
_FOLDERS_AT_ONCE, _FILES_AT_ONCE = 128, 50_000
_FEWEST_SHARES, _MOST_SHARES = 4, 256
"""Into how many stretches the folders that are left are cut. Nothing says how much lies below each."""
_LARGE_FOLDER, _NAMES_A_PART = 4, 256
"""In stretches' worth of files; and how many names are sampled for each part of one."""


class Folder(NamedTuple):
    path: str
    real: str
    """With no symbolic link in it."""
    names: tuple[str, str | None] | None = None
    """For a part of a large folder: the name that its own come after, and the last that it may hold."""


class Contents(NamedTuple):
    files: ListingBuilder
    folders: list[Folder]
    linked: list[Folder]


@dataclass(frozen=True)
class Tree:
    """How a source's folders are walked. A hidden or unreadable one is one row."""

    root: Folder
    excluded: str
    """A pattern for the folders not to enter, by their paths from the root."""

    @classmethod
    def at(cls, root: str, excluded: str = "(?!)") -> "Folders":
        tree = cls(Folder(to_native(root), os.path.realpath(to_native(root))), excluded)
        return Folders(tree, (tree.root,))

    def wants(self, path: str) -> bool:
        return not re.match(self.excluded, to_text(path)[len(to_text(self.root.path)) + 1 :])

    def reaches(self, top: Folder, real: str) -> bool:
        """Whether a walk from `top` comes to a folder."""
        names = os.path.relpath(real, top.real).split("/")
        return real == top.real or (
            names[0] != ".." and not any(map(is_system_name, names)) and self.wants(os.path.join(top.path, *names))
        )


@dataclass(frozen=True)
class Folders(Stretch):
    tree: Tree
    folders: tuple[Folder, ...]
    """Each is followed by all that is below it."""
    others: frozenset[str] = frozenset()
    """The real names of folders below these that other stretches list."""

    @property
    def examples(self) -> Sequence[str]:
        return [to_text(each.path) for each in (self.folders[0], self.tree.root)]

    def walk(self, context: Context) -> Iterator[Listed | Stretch | Detour]:
        store = context.store
        others = self.others | ({os.path.realpath(to_native(store))} if store and not is_remote(store) else set())

        def contents_of(folder: Folder) -> Contents:
            if folder.real in others:
                return Contents(ListingBuilder(), [], [])
            files, *inner = _read_folder(folder)
            return Contents(files, *([each for each in kind if self.tree.wants(each.path)] for kind in inner))

        listing, todo, read = ListingBuilder(), list(reversed(self.folders)), 0
        with ThreadPoolExecutor(_THREADS) as pool:
            for contents in _depth_first(todo, contents_of, pool):
                listing.extend(contents.files)
                yield from (_Link(self.tree, each) for each in contents.linked)
                read += 1
                if len(listing) >= stretches.STRETCH_ROWS:
                    break
        yield Listed(listing.table())
        step, rest = max(1, min(read, len(todo) // _FEWEST_SHARES), len(todo) // _MOST_SHARES), todo[::-1]
        yield from (replace(self, folders=tuple(rest[at : at + step])) for at in range(0, len(rest), step))


@dataclass(frozen=True)
class _Link(Detour):
    tree: Tree
    folder: Folder

    @staticmethod
    def taken(detours: Sequence["_Link"], earlier: list[Any]) -> list[Stretch]:
        tree, found = detours[0].tree, list[Stretch]()
        tops = {top.real: top for top in (tree.root, *earlier)}
        above = {str(each) for real in tops for each in PurePath(real).parents}
        for folder in (link.folder for link in detours):
            parents = list(map(str, PurePath(folder.real).parents))
            if not any(tree.reaches(tops[each], folder.real) for each in (folder.real, *parents) if each in tops):
                inside = os.path.join(folder.real, "")
                below = (real for real in (tops if folder.real in above else ()) if real.startswith(inside))
                found.append(Folders(tree, (folder,), frozenset(below)))
                earlier.append(tops.setdefault(folder.real, folder))
                above.update(parents)
        return found


def _depth_first(
    todo: list[Folder], read: Callable[[Folder], Contents], pool: ThreadPoolExecutor
) -> Iterator[Contents]:
    """A folder is read alone, and timed. If it was slow, as on a cold disk or a network, the next are read together.

    `todo` has the next last, and at each yield holds just what is still to come.
    """
    ahead: dict[Folder, Contents] = {}
    together = held = 0

    def unread(folders: Iterable[Folder]) -> Iterator[Folder]:
        for folder in folders:
            yield from unread(ahead[folder].folders) if folder in ahead else [folder]

    def read_ahead(folder: Folder) -> None:
        nonlocal held
        if held < _FILES_AT_ONCE and not folder.names:
            ahead[folder] = contents = read(folder)
            held += len(contents.files)

    while todo:
        if together and todo[-1] not in ahead:
            held = sum(len(each.files) for each in ahead.values())
            list(pool.map(read_ahead, list(islice(unread(reversed(todo)), together))))
            together = 0
        if (contents := ahead.pop(folder := todo.pop(), None)) is None:
            start, worked, contents = time.perf_counter(), time.thread_time(), read(folder)
            if time.perf_counter() - start > _WAITING * (time.thread_time() - worked):
                together = min(_FOLDERS_AT_ONCE, _FILES_AT_ONCE // (1 + len(contents.files)))
        todo += reversed(contents.folders)
        yield contents


def _read_folder(folder: Folder) -> Contents:
    contents = Contents(ListingBuilder(), [], [])
    try:
        descriptor = os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)  # The kernel then resolves its path only once.
        try:
            with os.scandir(descriptor) as scan:
                entries = _entries(folder, scan, contents)
            if entries.keys() >= _STORE_FOLDERS and not folder.names:
                contents.files.add(to_text(folder.path), 0, 0, SKIPPED, "an imshard store")
            else:
                _sort_entries(folder, entries, contents)
        finally:
            os.close(descriptor)
    except OSError as error:
        contents.files.add(to_text(folder.path), 0, 0, *status_of(error))
    return contents


def _entries(folder: Folder, scan: Iterator[os.DirEntry[str]], contents: Contents) -> dict[str, os.DirEntry[str]]:
    """A very large folder gives none, but parts by name. Each reads all the names, which costs far less than `stat`."""
    if folder.names:
        after, until = folder.names
        return {entry.name: entry for entry in scan if entry.name > after and (until is None or entry.name <= until)}
    most = _LARGE_FOLDER * stretches.STRETCH_ROWS
    if len(entries := {entry.name: entry for entry in islice(scan, most + 1)}) <= most:
        return entries
    sample = sorted(islice(chain(entries, (entry.name for entry in scan)), 0, None, max(1, most // _NAMES_A_PART)))
    cuts = sample[min(most, _NAMES_A_PART) :: min(most, _NAMES_A_PART)]
    contents.folders.extend(folder._replace(names=names) for names in zip(["", *cuts], [*cuts, None], strict=True))
    return {}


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
