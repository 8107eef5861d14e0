"""From digests and confirmed pairs to groups of duplicates, each with one image to keep and the reason.

`images` is a table with `best_copy.COLUMNS` and `flaws`, one row an image. Pairs are (m, 2) arrays of ids, in any
order; one that names an id which is not in the table is ignored. What holds for a file holds for its identical twins.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.duplicates.best_copy import RankedImages, first_with, reasons
from imshard.duplicates.pairs import NO_PAIRS, Nodes, Pairs, distinct_pairs

KINDS = ("identical", "copy", "similar")


def find_groups(images: pa.Table, copies: Pairs, *, apart: Pairs = NO_PAIRS, similar: Pairs = NO_PAIRS) -> pa.Table:
    """One row for each image that has a duplicate: `group kind id path keep reason spare_bytes`.

    No group holds both images of a pair that is `apart`. `similar` pairs join groups of copies in turn.
    `kind` is the loosest tie within the group, and `spare_bytes` what all of it takes but the image to keep.
    Groups count from 0, the most wasteful first, and each starts with the image to keep.
    """
    ranked = RankedImages.of(images, np.concatenate([copies, similar]))
    count, contents = len(ranked.ids), ranked.contents.copy()
    marked = ranked.rows_of(apart)
    parted_twins = marked[contents[marked[:, 0]] == contents[marked[:, 1]]].max(axis=1)
    contents[parted_twins] = parted_twins
    rivals = np.concatenate([contents[marked], ranked.contents_of(apart)])

    of_copies = find_centres(count, ranked.contents_of(copies), rivals)
    of_similar = find_centres(count, of_copies[ranked.contents_of(similar)], of_copies[rivals])
    ties = [contents, of_copies[contents], of_similar[of_copies[contents]]]
    keepers = first_with(ties[-1])
    kinds = np.zeros(count, np.intp)
    np.maximum.at(kinds, keepers, sum(tie != tie[keepers] for tie in ties))
    return _describe(ranked, keepers, kinds[keepers])


def find_centres(count: int, links: Pairs, apart: Pairs) -> Nodes:
    """The centre of each of `count` nodes, the better first. Every member is linked to it, so groups cannot chain.

    The best linked choose first, and no group holds a pair that is `apart`.
    """
    links = distinct_pairs(links, without=apart)
    ends = np.concatenate([links, links[:, ::-1]])
    ends = ends[np.lexsort((ends[:, 1], ends[:, 0]))]
    starts = np.searchsorted(ends[:, 0], np.arange(count + 1))
    degrees = np.diff(starts)
    rivals = defaultdict(list)
    for one, other in np.concatenate([apart, apart[:, ::-1]]).tolist():
        rivals[one].append(other)

    centres = np.full(count, -1)
    for centre in np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]:
        if centres[centre] < 0:
            centres[centre] = centre
            for node in ends[starts[centre] : starts[centre + 1], 1]:
                if centres[node] < 0 and not any(centres[rival] == centre for rival in rivals.get(node, ())):
                    centres[node] = centre
    return np.where(centres < 0, np.arange(count), centres)


def _describe(ranked: RankedImages, keepers: Nodes, kinds: NDArray[np.intp]) -> pa.Table:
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
            "reason": reasons(ranked, keepers).take(rows),
            "spare_bytes": spare[keepers[rows]],
        }
    )
