"""From digests and confirmed pairs to groups of duplicates, each with one image to keep and the reason.

`images` is a table with the COLUMNS below and `flaws`, one row an image. Pairs are (m, 2) arrays of ids, in any
order; one that names an id which is not in the table is ignored. What holds for a file holds for its identical twins.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from imshard.retrieval.flaws import WORDS
from imshard.retrieval.stars import CROWD, Nodes, Pairs, distinct_pairs, find_centres, promising_pairs

COLUMNS = ("id", "digest", "path", "width", "height", "size", "format", "blur")
KINDS = ("identical", "copy", "similar")
NO_PAIRS: Pairs = np.empty((0, 2), np.int64)
FOLLOW_UPS = 4
"""Rounds of `follow_up` after which hardly a group still grows."""

_NEAREST = 8
LOSSLESS = ("png", "tiff", "bmp", "ppm", "psd", "qoi", "tga")
_MERITS = {f"not {flaw.name}": words for flaw, words in WORDS.items()} | {
    "pixels": ("most pixels", "fewer pixels"),
    "lossless": ("lossless format", "lossy format"),
    "sharpness": ("sharpest", "less sharp"),
    "size": ("largest file", "smaller file"),
    "brevity": ("shortest path", "longer path"),
}
"""What decides which image is kept, in order, with the words for having more of it and less."""
_BLUR_STEP = 0.2
"""Blur counts in coarse steps, since compression noise and stamped text both pass for sharpness."""


def follow_up(
    images: pa.Table, copies: Pairs, checked: Pairs, ids: NDArray[np.int64], neighbours: NDArray[np.int64]
) -> Pairs:
    """Further pairs to check, which may complete the groups or settle which image to keep.

    `copies` are those of the pairs `checked` that were confirmed.
    `neighbours` holds the (n, k) ids nearest to each of the (n,) `ids`.
    """
    nearest = neighbours[:, :_NEAREST]
    copied = np.isin(nearest, copies)
    rows, columns = np.nonzero(copied & (copied.sum(axis=1, keepdims=True) >= CROWD))
    near = np.column_stack([ids[rows], nearest[rows, columns]])
    ranked = _Ranked.of(images, np.concatenate([checked, near]))
    links = ranked.contents_of(copies)
    centres = find_centres(len(ranked.ids), links, NO_PAIRS)
    lowest = ranked.ids.copy()
    np.minimum.at(lowest, ranked.contents, ranked.ids)
    # A flaw shows only beside a better copy, so the best of each group must meet all that seem as good.
    best, flaws = _first_with(centres), ranked.table["flaws"].to_numpy()
    contests = np.column_stack([best, np.arange(len(best))])[flaws == flaws[best]]
    settled = ranked.contents_of(checked)
    merging = promising_pairs(centres, links, settled, ranked.contents_of(near))
    return distinct_pairs(lowest[np.concatenate([merging, contests])], without=lowest[settled])


def find_groups(images: pa.Table, copies: Pairs, *, apart: Pairs = NO_PAIRS, similar: Pairs = NO_PAIRS) -> pa.Table:
    """One row for each image that has a duplicate: `group kind id path keep reason spare_bytes`.

    No group holds both images of a pair that is `apart`. `similar` pairs join groups of copies in turn.
    `kind` is the loosest tie within the group, and `spare_bytes` what all of it takes but the image to keep.
    Groups count from 0, the most wasteful first, and each starts with the image to keep.
    """
    ranked = _Ranked.of(images, np.concatenate([copies, similar]))
    count, contents = len(ranked.ids), ranked.contents.copy()
    marked = ranked.rows_of(apart)
    parted_twins = marked[contents[marked[:, 0]] == contents[marked[:, 1]]].max(axis=1)
    contents[parted_twins] = parted_twins
    rivals = np.concatenate([contents[marked], ranked.contents_of(apart)])

    of_copies = find_centres(count, ranked.contents_of(copies), rivals)
    of_similar = find_centres(count, of_copies[ranked.contents_of(similar)], of_copies[rivals])
    ties = [contents, of_copies[contents], of_similar[of_copies[contents]]]
    keepers = _first_with(ties[-1])
    kinds = np.zeros(count, np.intp)
    np.maximum.at(kinds, keepers, sum(tie != tie[keepers] for tie in ties))
    return _describe(ranked, keepers, kinds[keepers])


class _Ranked(NamedTuple):
    """The images that could be in a group, the most worth keeping first."""

    table: pa.Table
    ids: NDArray[np.int64]
    contents: Nodes
    """For each row, the first row with its digest."""

    @classmethod
    def of(cls, images: pa.Table, pairs: Pairs) -> Self:
        digests = images["digest"].combine_chunks().dictionary_encode().indices.to_numpy()
        wanted = (np.bincount(digests)[digests] > 1) | np.isin(images["id"].to_numpy(), pairs)
        table = images.select([*COLUMNS, "flaws"]).filter(wanted)
        flaws = table["flaws"].to_numpy()
        merits = {f"not {flaw.name}": (flaws & flaw.value == 0).astype(np.int8) for flaw in WORDS} | {
            "pixels": table["width"].to_numpy().astype(np.int64) * table["height"].to_numpy(),
            "lossless": np.asarray(pc.is_in(table["format"], pa.array(LOSSLESS))).astype(np.int8),
            "sharpness": -np.floor(np.nan_to_num(table["blur"].to_numpy()) / _BLUR_STEP),
            "brevity": pc.negate(pc.binary_length(table["path"])),
            "content": digests[wanted],
        }
        for name, column in merits.items():
            table = table.append_column(name, [column] if isinstance(column, np.ndarray) else column)
        table = table.sort_by([*((name, "descending") for name in _MERITS), ("path", "ascending"), ("id", "ascending")])
        return cls(table, table["id"].to_numpy(), _first_with(table["content"].to_numpy()))

    def rows_of(self, pairs: Pairs) -> Pairs:
        rows = (
            pc.index_in(pa.array(pairs.ravel(), pa.int64()), pa.array(self.ids)).fill_null(-1).to_numpy().reshape(-1, 2)
        )
        return rows[(rows >= 0).all(axis=1) & (rows[:, 0] != rows[:, 1])].astype(np.int64)

    def contents_of(self, pairs: Pairs) -> Pairs:
        return self.contents[self.rows_of(pairs)]


def _first_with(labels: NDArray[np.integer]) -> Nodes:
    """For each row, the first row that has its label."""
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]


def _describe(ranked: _Ranked, keepers: Nodes, kinds: NDArray[np.intp]) -> pa.Table:
    count = len(keepers)
    keep = keepers == np.arange(count)
    spare = np.zeros(count, np.int64)
    np.add.at(spare, keepers[~keep], ranked.table["size"].to_numpy()[~keep])
    rows = np.flatnonzero(np.bincount(keepers)[keepers] > 1)
    rows = rows[np.lexsort((keepers[rows], -spare[keepers[rows]]))]
    return pa.table(
        {
            "group": np.cumsum(keep[rows]) - 1,
            "kind": pa.array(KINDS).take(kinds[rows]),
            "id": ranked.ids[rows],
            "path": ranked.table["path"].take(rows),
            "keep": keep[rows],
            "reason": _reasons(ranked, keepers).take(rows),
            "spare_bytes": spare[keepers[rows]],
        }
    )


def _reasons(ranked: _Ranked, keepers: Nodes) -> pa.Array:
    """The first merit in which each image falls short of its keeper, and in which a keeper beats its best rival."""
    rows = np.arange(len(keepers))
    keep = keepers == rows
    twin = ~keep & (ranked.contents == ranked.contents[keepers])
    # A keeper is weighed against its twins only if it has no other rival.
    rivals = keepers.copy()
    for others in (rows[twin], rows[~keep & ~twin]):
        groups, first = np.unique(keepers[others], return_index=True)
        rivals[groups] = others[first]
    merits = np.column_stack([ranked.table[name].to_numpy() for name in _MERITS])
    deciding = np.column_stack([merits != merits[rivals], np.ones(len(rows), np.bool_)]).argmax(axis=1)
    words = [word for pair in _MERITS.values() for word in pair]
    words += ["first by name", "later by name", "same bytes as the image to keep"]
    return pa.array(words).take(np.where(twin, len(words) - 1, 2 * deciding + ~keep))
