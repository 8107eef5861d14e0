"""A source is listed in stretches. Each lists a bounded number of files, and names the stretches that are left."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from imshard.store.records import Source

STRETCH_ROWS = 1 << 16

Order = tuple[int, ...]
"""Sorting by these gives the order of one walk from start to end, however the work was cut."""


class Listed(NamedTuple):
    listing: pa.Table
    columns: pa.Table | None = None
    """`path`, and whatever else a list or a container says of its rows, such as `label`."""
    exists: bool = True


class Context(NamedTuple):
    source: Source
    store: str
    """Its own files are never listed."""
    retries: int
    keep: Callable[[pa.Table], Callable[[], pa.Table]] = lambda table: lambda: table
    """Puts rows where another worker can load them."""


class Stretch(ABC):
    is_long = False
    """Whether it holds or reads far more than STRETCH_ROWS, so that the driver must leave it to a worker."""

    @abstractmethod
    def walk(self, context: Context) -> Iterator["Listed | Stretch | Detour"]: ...

    @property
    def examples(self) -> Sequence[str]:
        """Files or folders that a worker must see, or it would take them all for gone."""
        return ()


class Detour(ABC):
    """A way to files that may have another name too. It waits for the rest, so that they are listed under that."""

    @staticmethod
    @abstractmethod
    def taken(detours: Sequence[Any], earlier: list[Any]) -> list[Stretch]:
        """Stretches for those that lead anywhere new. `earlier` keeps note of a source's, from call to call."""


class Todo(NamedTuple):
    order: Order
    stretch: Stretch


def walk_all(
    firsts: Sequence[Stretch], run: Callable[[list[Todo]], Iterable[Iterable[Any]]]
) -> list[tuple[Order, Any]]:
    """Have `run` walk wave after wave. Gives, in order, whatever it found besides more to do.

    An order starts with the position of its source's stretch among `firsts`.
    """
    todo, found = [Todo((at, 0), each) for at, each in enumerate(firsts)], []
    detours: dict[int, list[tuple[Order, Detour]]] = {}
    earlier: list[list[Any]] = [[] for _ in firsts]
    rounds = 0
    while todo:
        wave, todo = todo, []
        for (order, _), outputs in zip(wave, run(wave), strict=True):
            for at, output in enumerate(outputs):
                if isinstance(output, Stretch):
                    todo.append(Todo((*order, at), output))
                elif isinstance(output, Detour):
                    detours.setdefault(order[0], []).append(((*order, at), output))
                else:
                    found.append(((*order, at), output))
        if not todo:
            rounds += 1
            for source, waiting in sorted(detours.items()):
                ways = [each for _, each in sorted(waiting, key=lambda pair: pair[0])]
                todo += (
                    Todo((source, rounds, at), each) for at, each in enumerate(ways[0].taken(ways, earlier[source]))
                )
            detours.clear()
    return sorted(found, key=lambda pair: pair[0])
