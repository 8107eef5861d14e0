"""Where the tasks of one step leave rows for those of the next."""

import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from imshard.store.files import Store
from imshard.store.sorted_tables import Held, Sorted, in_key_order, write_sorted


@dataclass(frozen=True)
class Scratch:
    store: Store
    generation: int
    folder: str | None
    """None if the step's rows are so few that they can travel with its results."""

    def keep(self, table: pa.Table) -> list[Sorted]:
        """The rows in order of their `key`. There is no table for no rows."""
        if not len(table):
            return []
        table = in_key_order(table)
        return [write_sorted(self.store, self.new_name(), table) if self.folder else Held(table.combine_chunks())]

    def new_name(self) -> str:
        return f"{self.folder}/{secrets.token_hex(8)}"

    def new_folder(self, kind: str) -> str:
        """For files that the snapshot will name."""
        return self.store.new_folder(kind, self.generation)


@dataclass(frozen=True)
class Overflowing(Scratch):
    """For the driver, when it cannot know how many rows will come. It holds the first, and writes the rest."""

    room: list[int]
    on_disk: Callable[[], Scratch]

    def keep(self, table: pa.Table) -> list[Sorted]:
        self.room[0] -= len(table)
        return super().keep(table) if self.room[0] >= 0 else self.on_disk().keep(table)


def clear(store: Store, folder: str) -> None:
    """Delete a folder of scratch files. Whatever is left, `gc` frees."""
    with suppress(OSError), ThreadPoolExecutor(8) as pool:
        list(pool.map(store.objects.delete, [entry.name for entry in store.objects.list(folder)]))
