"""Give each newly described image its id: that of the image it was before, or one that no other has had.

Labels and decisions follow ids. So a file inherits one only on evidence, the strongest first, and no id goes to two.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.errors import unless_damaged
from imshard.store.files import Store
from imshard.store.kinds import Kind
from imshard.store.parts import SKETCHES
from imshard.store.records import Segment
from imshard.store.retired import RETIRED, Past, Retirees, traces_of
from imshard.store.rows import first_id, joint_keys, text_keys
from imshard.store.selection import Selection
from imshard.store.sorted_tables import in_pairs

_ALIKE = 0.9
"""The correlation of sketches from which a picture under a retired image's name is an edit of it."""
_NO_ID = -1
NEW = 127

Positions = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Inherited(NamedTuple):
    ids: NDArray[np.int64]
    evidence: NDArray[np.int8]
    """The lower, the stronger; or NEW."""
    ancestors: pa.Table
    """For each image, the `snapshot` and `place` of the retired one that it was, or nulls."""


def inherit_ids(
    kind: Kind,
    segments: Sequence[Segment],
    images: pa.Table,
    retirees: Retirees,
    snapshot: int,
    taken: NDArray[np.int64],
) -> Inherited:
    """`images` are the indexed rows of the new `segments`, with the id that each `replaces` at its path, if any.

    The images that left in this run were last in `snapshot`. The ids that are `taken` go to none of these.
    """
    traces = retired = RETIRED.empty_table()
    if retirees.pieces:
        traces = traces_of(images, 0)
        keys = ("path", "content", *(("pixels", "measures") if kind.has_pictures else ()))
        retired = retirees.sharing(**{name: traces[name].combine_chunks() for name in keys})
    heirs = _Heirs(retirees.store, kind, segments, images, traces, retired, taken)
    anyone, fresh = np.ones(len(retired), bool), retired["snapshot"].to_numpy() == snapshot
    heirs.claim(anyone, "path", "content", "stamp")
    heirs.claim(anyone, "path", "content")
    heirs.claim_same_picture(fresh)
    heirs.keep_replaced_ids()
    heirs.claim_same_picture(~fresh)
    heirs.claim(anyone, "path", confirm=heirs.is_edit)
    ids, rest = heirs.ids, np.flatnonzero(heirs.ids == _NO_ID)
    proposed = images["id"].to_numpy()[rest].copy()
    for at in np.flatnonzero(np.asarray(pc.is_valid(images["replaces"]))[rest]):
        proposed[at] = first_id(images["path"][rest[at]].as_py(), images["digest"][rest[at]].as_py())
    ids[rest] = _distinct(proposed, np.concatenate([taken, retired["id"].to_numpy(), ids[ids != _NO_ID]]))
    ancestors = retired.select(["snapshot", "place"]).take(pa.array(heirs.ancestors, mask=heirs.ancestors < 0))
    return Inherited(ids, heirs.evidence, ancestors)


def _distinct(new: NDArray[np.int64], old: NDArray[np.int64]) -> NDArray[np.int64]:
    """A first id may be taken, as when a file was renamed and a copy put back under its first name."""
    while len(new):
        ordered = np.sort(np.concatenate([old, new]))
        if not (taken := np.isin(new, ordered[1:][ordered[1:] == ordered[:-1]])).any():
            break
        new[taken] = (new[taken] * 0x2545F4914F6CDD1D + np.arange(1, taken.sum() + 1)) & 0x7FFF_FFFF_FFFF_FFFF
    return new


class _Heirs:
    def __init__(
        self,
        store: Store,
        kind: Kind,
        segments: Sequence[Segment],
        images: pa.Table,
        traces: pa.Table,
        retired: pa.Table,
        live: NDArray[np.int64],
    ) -> None:
        self.ids, self.ancestors = np.full(len(images), _NO_ID), np.full(len(images), -1)
        self._store, self._kind, self._segments, self._past = store, kind, segments, Past(store)
        self._images, self._retired, self._live = images, retired, live
        self._traces, self.evidence, self._step = traces, np.full(len(images), NEW, np.int8), 0
        self._retired_ids = retired["id"].to_numpy()
        self._free = ~np.isin(self._retired_ids, live)

    def claim(self, among: Mask, *columns: str, confirm: Callable[[Positions, Positions], Mask] | None = None) -> None:
        """Pair images that have no id yet with retired ones that agree in these columns."""
        self._step += 1
        new, old = np.flatnonzero(self.ids == _NO_ID), np.flatnonzero(among & self._free)
        if len(new) and len(old):
            arrived, left = in_pairs(joint_keys(self._traces, *columns)[new], joint_keys(self._retired, *columns)[old])
            new, old = new[arrived], old[left]
            sure = confirm(new, old) if confirm else slice(None)
            self.ancestors[new[sure]] = np.where(self._give(new[sure], self._retired_ids[old[sure]]), old[sure], -1)

    def claim_same_picture(self, among: Mask) -> None:
        """The same bytes, or else the same pixels under other metadata."""
        hashed = np.asarray(pc.is_valid(self._retired["pixels"]))
        self.claim(among, "content")
        for name in (["path"], []):
            self.claim(among & hashed, *name, "pixels")
            self.claim(among & ~hashed, *name, "measures", confirm=self._has_same_features)

    def keep_replaced_ids(self) -> None:
        """An edited or repaired file is the image that stood at its path."""
        self._step += 1
        replaced = self._images["replaces"].fill_null(_NO_ID).to_numpy()
        edited = np.flatnonzero((self.ids == _NO_ID) & (replaced != _NO_ID))
        edited = edited[~np.isin(replaced[edited], np.concatenate([self._live, self.ids]))]
        edited = edited[~self._is_numbered(edited)] if len(edited) else edited
        self._give(edited, replaced[edited])

    def is_edit(self, new: Positions, old: Positions) -> Mask:
        """Names are used again for other pictures. This one counts if it came back with its folder, or looks alike."""
        if not self._kind.has_pictures:  # A vector's path is its owner's key for it.
            return np.ones(len(new), bool)
        folders = text_keys(pc.replace_substring_regex(self._images["path"], "/[^/]*$", "")).to_numpy()
        snapshots, back = self._retired["snapshot"].to_numpy(), np.flatnonzero(self.ancestors >= 0)
        outings = np.concatenate([folders[back] ^ snapshots[self.ancestors[back]], folders[new] ^ snapshots[old]])
        outings = np.unique(outings, return_inverse=True)[1]
        unchanged, doubtful = (np.bincount(each, minlength=len(outings)) for each in np.split(outings, [len(back)]))
        together = (unchanged > doubtful)[outings[len(back) :]] & ~self._is_numbered(new)
        return together | self._compare(new, old, [SKETCHES], _look_alike)

    def _is_numbered(self, images: Positions) -> Mask:
        """Whether each is a picture with only a row number for a name, which the next table gives to another."""
        numbered = pc.match_substring_regex(self._images["path"].take(images), r"#\d+$")
        return np.asarray(numbered) & self._kind.has_pictures

    def _has_same_features(self, new: Positions, old: Positions) -> Mask:
        made = next(segment.arrays for segment in self._segments if segment.indexed)
        return self._compare(new, old, list(made), lambda ours, theirs: (ours == theirs).all(axis=1))

    def _compare(self, new: Positions, old: Positions, arrays: list[str], agree: Callable[..., Mask]) -> Mask:
        """Whether each pair's stored arrays agree. They do not if the retired image's have been freed."""
        agreed, places = np.zeros(len(new), bool), self._traces["place"].to_numpy()[new]
        for segment, positions, slots in self._past.holding(self._retired.take(old)):
            with unless_damaged():
                if names := list(filter(segment.has, arrays)):
                    theirs = np.hstack([self._store.read_array(segment.arrays[name])[slots] for name in names])
                    ours = Selection.of(self._store, self._segments, names, places[positions])()
                    agreed[positions] = agree(ours, theirs)
        return agreed

    def _give(self, images: Positions, ids: NDArray[np.int64]) -> Mask:
        """Each id goes to the first image that asks for it."""
        given = np.zeros(len(ids), bool)
        given[np.unique(ids, return_index=True)[1]] = True
        self.ids[images[given]], self.evidence[images[given]] = ids[given], self._step
        self._free &= ~np.isin(self._retired_ids, ids)
        return given


def _look_alike(first: NDArray[Any], second: NDArray[Any]) -> Mask:
    first, second = (each - each.mean(axis=1, keepdims=True) for each in (first, second))
    return np.asarray(np.vecdot(first, second) > _ALIKE * np.sqrt(np.vecdot(first, first) * np.vecdot(second, second)))
