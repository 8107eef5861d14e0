"""Find the arriving files that are retired images, so that their stored features serve again."""

from itertools import takewhile
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.extraction.recipes import Recipe
from imshard.sources.listing import UNKNOWN_SIZE
from imshard.store.records import Retired
from imshard.store.retired import Past, Retirees
from imshard.store.rows import joint_keys, text_keys
from imshard.store.sorted_tables import Keys


class Returns(NamedTuple):
    retirees: Retirees
    recipe: Recipe
    usable: tuple[Retired, ...]
    """The pieces of the table with images whose features `gc` may have spared."""

    @classmethod
    def of(cls, retirees: Retirees, recipe: Recipe) -> Self:
        past, newest = Past(retirees.store), sorted(retirees.pieces, key=lambda piece: -piece.snapshot)
        usable = set(takewhile(lambda piece: recipe.kind.has_pictures and past.has(piece.snapshot), newest))
        return cls(retirees, recipe, tuple(piece for piece in retirees.pieces if piece in usable))

    def are_back(self, files: pa.Table) -> NDArray[np.bool_]:
        """Whether a retired image had each file's very path and stamp."""
        if not self.retirees.pieces:
            return np.zeros(len(files), bool)
        paths = text_keys(files["path"])
        return np.asarray(pc.is_valid(_untouched(paths, files, self.retirees.sharing(path=paths))))

    def may_have(self, sizes: Keys) -> NDArray[np.bool_]:
        """Whether a file of each size could be one whose features are still there."""
        if not self.usable:
            return np.zeros(len(sizes), bool)
        return np.isin(sizes, self.retirees._replace(pieces=self.usable).entries(sizes)["key"]) | (
            sizes == UNKNOWN_SIZE
        )

    def last_places(self, files: pa.Table, contents: pa.ChunkedArray) -> pa.Table:
        """The `snapshot` and `place` that still hold all that the recipe would make of each file, or nulls."""
        if not self.usable:
            return pa.table(dict.fromkeys(("snapshot", "place"), pa.nulls(len(files), pa.int64())))
        paths = text_keys(files["path"])
        retired = self.retirees._replace(pieces=self.usable).sharing(path=paths, content=contents.combine_chunks())
        whole = np.zeros(len(retired), bool)
        for segment, positions, _ in Past(self.retirees.store).holding(retired):
            whole[positions] = segment.has(*self.recipe.parts)
        retired = retired.filter(whole)
        found = pc.coalesce(_untouched(paths, files, retired), pc.index_in(contents, retired["content"]))
        return retired.select(["snapshot", "place"]).take(pc.if_else(pc.is_null(files["status"]), found, None))


def _untouched(paths: pa.Array, files: pa.Table, retired: pa.Table) -> pa.Array:
    marks = pa.table({"path": paths, "stamp": files["stamp"]})
    return pc.index_in(*(pa.array(joint_keys(each, "path", "stamp")) for each in (marks, retired)))
