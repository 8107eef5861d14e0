"""List the files that a table names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.sources import stretches
from imshard.sources.named_files import list_files
from imshard.sources.stretches import Context, Listed, Stretch
from imshard.sources.user_tables import read_user_tables
from imshard.store.locations import absolute, parent

_SHORT_BYTES = 8 << 20
_EXAMPLES = 3


@dataclass(frozen=True)
class ListFile(Stretch):
    """Reading it is one task's work. Asking after each file takes far longer, and is shared out."""

    location: str
    size: int

    @property
    def is_long(self) -> bool:  # type: ignore[override]
        return self.size > _SHORT_BYTES

    @property
    def examples(self) -> Sequence[str]:
        return [self.location]

    def walk(self, context: Context) -> Iterator[Stretch]:
        base = parent(self.location)
        for table in read_user_tables(self.location, ["path"], context.retries, stretches.STRETCH_ROWS):
            if len(table := table.filter(pc.is_valid(table["path"]))):
                some = table["path"].take(np.linspace(0, len(table) - 1, _EXAMPLES).astype(np.int64)).to_pylist()
                yield _Rows(base, context.keep(table), tuple(absolute(path, base) for path in some))


@dataclass(frozen=True)
class _Rows(Stretch):
    base: str
    load: Callable[[], pa.Table]
    some: tuple[str, ...]

    @property
    def examples(self) -> Sequence[str]:
        return self.some

    def walk(self, context: Context) -> Iterator[Listed]:
        table = self.load()
        listing = list_files((absolute(path, self.base) for path in table["path"].to_pylist()), retries=context.retries)
        columns = table.set_column(table.column_names.index("path"), "path", listing["path"])
        yield Listed(listing, columns if columns.num_columns > 1 else None)
