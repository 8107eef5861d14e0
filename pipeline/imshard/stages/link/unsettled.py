"""Which pairs of contents still need a verdict: new suspects, and what follows from verdicts and from deletions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.duplicates.follow_up import CROWD, NEAREST, follow_up
from imshard.duplicates.pairs import Pairs, distinct_pairs
from imshard.duplicates.stored import both_ways, images_with_flaws, pairs_in
from imshard.execution.scratch import Scratch
from imshard.store.files import Store
from imshard.store.lookups import look_up, places_of_contents
from imshard.store.parts import VERDICTS
from imshard.store.records import Page
from imshard.store.sorted_tables import Keys, Sorted, as_column, as_rows, keys_of, read_between

SUSPECTS = pa.schema(dict.fromkeys(("key", "other"), pa.int64()))
"""Pairs, by the lesser of the two."""
_HOPS = ("any", "any", "copies", "copies")
"""Which verdicts are followed, step by step, to find all that bears on an image's group."""


class Known(NamedTuple):
    """The lookups that tasks probe."""

    verdicts: Sequence[Sorted]
    undecided: Sequence[Sorted]
    """Pairs that this run could not read."""
    contents: Sequence[Sorted]

    def verdicts_on(self, store: Store, keys: Keys) -> pa.Table:
        return look_up(store, self.verdicts, VERDICTS, keys)


def as_suspects(pairs: Pairs) -> pa.Table:
    return pa.table(list(np.ascontiguousarray(distinct_pairs(pairs).T)), schema=SUSPECTS)


def unsettled(scratch: Scratch, low: int, high: int, suspects: Sequence[Sorted], known: Known) -> list[Sorted]:
    """The suspects with no verdict, as pairs of places."""
    store, pairs = scratch.store, pairs_in(read_between(scratch.store, suspects, SUSPECTS, low, high))
    tried = [known.verdicts_on(store, pairs[:, 0]), read_between(store, known.undecided, SUSPECTS, low, high)]
    places = places_of_contents(
        store, known.contents, distinct_pairs(pairs, without=np.concatenate(list(map(pairs_in, tried))))
    )
    return scratch.keep(as_suspects(places[(places >= 0).all(axis=1)]))


def bereaved(
    scratch: Scratch, low: int, high: int, gone: Sequence[Sorted], known: Known, width: int
) -> tuple[list[Sorted], list[Sorted], list[Sorted]]:
    """For contents that have gone: their verdicts, suspects among their copies, and those as `following` takes them.

    An image that has gone may have been all that tied its copies together.
    """
    store, keys = scratch.store, np.unique(keys_of(read_between(scratch.store, gone, None, low, high)))
    verdicts = known.verdicts_on(store, keys[places_of_contents(store, known.contents, keys) < 0])
    places = places_of_contents(store, known.contents, keys_of(verdicts, "other"))
    # Where both have gone, each takes back its own row.
    lapsed = pa.concat_tables([verdicts, both_ways(verdicts.filter(places >= 0))[(places >= 0).sum() :]])
    tied = np.asarray(verdicts["copy"], bool) & (places >= 0)
    _, first, which = np.unique(keys_of(verdicts)[tied], return_index=True, return_inverse=True)
    left = keys_of(verdicts, "other")[tied]
    suspects = as_suspects(np.column_stack([left[first][which], left]))
    return scratch.keep(lapsed), scratch.keep(suspects), scratch.keep(_unlinked(places[tied], left, width))


def retried(
    scratch: Scratch, low: int, high: int, undecided: Sequence[Sorted], known: Known, width: int
) -> list[Sorted]:
    """The images of pairs that an earlier run could not read, as `following` takes them."""
    contents = np.unique(pairs_in(read_between(scratch.store, undecided, SUSPECTS, low, high)))
    places = places_of_contents(scratch.store, known.contents, contents)
    return scratch.keep(_unlinked(places[places >= 0], contents[places >= 0], width))


def _unlinked(places: Keys, contents: Keys, width: int) -> pa.Table:
    return pa.table(
        {"key": places, "content": contents, "neighbours": as_column(np.zeros((len(places), width), np.int64))}
    )


def following(
    scratch: Scratch, low: int, high: int, nearest: Sequence[Sorted], known: Known, pages: Sequence[Page]
) -> list[Sorted]:
    """Suspects that may complete the groups of some linked images, from the verdicts around those alone."""
    store = scratch.store
    if not len(rows := read_between(store, nearest, None, low, high)):
        return []
    own, near = keys_of(rows, "content"), as_rows(rows["neighbours"], np.int64)[:, :NEAREST]
    found = known.verdicts_on(store, np.unique(np.append(own, near)))
    copied = keys_of(found.filter(found["copy"]))
    crowded = np.isin(near, copied).sum(axis=1) >= CROWD
    seen = todo = np.union1d(own[np.isin(own, copied) | crowded], np.intersect1d(near[crowded], copied))
    tables = [VERDICTS.empty_table()]
    for hop in _HOPS:
        tables.append(known.verdicts_on(store, todo))
        reached = tables[-1]["other"] if hop == "any" else tables[-1]["other"].filter(tables[-1]["copy"])
        todo = np.setdiff1d(reached, seen)
        seen = np.append(seen, todo)
    verdicts = pa.concat_tables(tables)
    if not pc.any(verdicts["copy"]).as_py():
        return []
    places = places_of_contents(store, known.contents, seen)
    images = images_with_flaws(store, pages, places[places >= 0], verdicts)
    images = images.set_column(images.column_names.index("id"), "id", pa.array(seen[places >= 0]))
    copies = pairs_in(verdicts.filter(verdicts["copy"]))
    return scratch.keep(as_suspects(follow_up(images, copies, pairs_in(verdicts), own[crowded], near[crowded])))
