"""Choose the pairs to check next, once some are known to be copies. `images` and pairs are as in `groups`."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.duplicates.best_copy import RankedImages, first_with
from imshard.duplicates.groups import find_centres
from imshard.duplicates.pairs import NO_PAIRS, Nodes, Pairs, distinct_pairs

FOLLOW_UPS = 4  # Rounds of `follow_up` after which hardly a group still grows.
NEAREST, CROWD = 8, 3  # Among many copies none stands out, so 3 of an image's 8 nearest in one group are suspicious.


def follow_up(
    images: pa.Table, copies: Pairs, checked: Pairs, ids: NDArray[np.int64], neighbours: NDArray[np.int64]
) -> Pairs:
    """Further pairs to check, which may complete the groups or settle which image to keep.

    `copies` are those of the pairs `checked` that were confirmed.
    `neighbours` holds the (n, k) ids nearest to each of the (n,) `ids`.
    """
    nearest = neighbours[:, :NEAREST]
    copied = np.isin(nearest, copies)
    rows, columns = np.nonzero(copied & (copied.sum(axis=1, keepdims=True) >= CROWD))
    near = np.column_stack([ids[rows], nearest[rows, columns]])
    ranked = RankedImages.of(images, np.concatenate([checked, near]))
    links = ranked.contents_of(copies)
    centres = find_centres(len(ranked.ids), links, NO_PAIRS)
    lowest = ranked.ids.copy()
    np.minimum.at(lowest, ranked.contents, ranked.ids)
    # A flaw shows only beside a better copy, so the best of each group must meet all that seem as good.
    best, flaws = first_with(centres), ranked.table["flaws"].to_numpy()
    contests = np.column_stack([best, np.arange(len(best))])[flaws == flaws[best]]
    settled = ranked.contents_of(checked)
    merging = _merging_pairs(centres, links, settled, ranked.contents_of(near))
    return distinct_pairs(lowest[np.concatenate([merging, contests])], without=lowest[settled])


def _merging_pairs(centres: Nodes, links: Pairs, checked: Pairs, near: Pairs) -> Pairs:
    """Pairs not yet `checked` that would merge groups if they were links. There are at most a few for each node.

    `near` pairs a node, first, with each of its nearest neighbours.
    """
    sizes = np.bincount(centres, minlength=len(centres))
    best = np.arange(len(centres))
    np.minimum.at(best, centres, np.arange(len(centres)))

    # A group that was suspected of being linked to another is tried against that one's centre and best node.
    keys, counts = np.unique(near[:, 0] * len(centres) + centres[near[:, 1]], return_counts=True)
    crowded = np.column_stack(np.divmod(keys[counts >= CROWD], max(1, len(centres))))
    lesser, greater = centres[_crossings(np.concatenate([checked, crowded]), centres, sizes)].T
    suspected = [np.column_stack([lesser, hubs]) for hubs in (greater, best[greater])]

    # A group that is linked to a larger one offers all its members to that one's centre.
    outsider, insider = _crossings(links, centres, sizes).T
    groups, largest = np.unique(centres[outsider], return_index=True)
    offered = _with_members(centres, groups, centres[insider[largest]])

    # If that centre has refused the outsider, the member that is linked to it may make a better centre.
    offers = np.column_stack([outsider, centres[insider]])
    refused = insider[np.isin(_keys(offers, len(centres)), _keys(distinct_pairs(checked, without=links), len(centres)))]
    refused.sort()
    groups, first = np.unique(centres[refused], return_index=True)
    challenged = _with_members(centres, groups, refused[first])
    return distinct_pairs(np.concatenate([*suspected, offered, challenged]), without=np.concatenate([checked, links]))


def _crossings(pairs: Pairs, centres: Nodes, sizes: Nodes) -> Pairs:
    """The pairs that join two groups, each with its node in the lesser group first; those into large groups lead."""
    pairs = pairs[centres[pairs[:, 0]] != centres[pairs[:, 1]]]
    standing = sizes[centres[pairs]] * len(centres) - centres[pairs]
    pairs = np.take_along_axis(pairs, standing.argsort(axis=1), axis=1)
    return pairs[np.argsort(-standing.max(axis=1), kind="stable")]


def _with_members(centres: Nodes, groups: Nodes, partners: Nodes) -> Pairs:
    """Pair every member of each group with that group's partner."""
    partner = np.full(len(centres), -1)
    partner[groups] = partners
    members = np.flatnonzero(partner[centres] >= 0)
    return np.column_stack([members, partner[centres[members]]])


def _keys(pairs: Pairs, count: int) -> Nodes:
    return pairs.min(axis=1) * count + pairs.max(axis=1)
