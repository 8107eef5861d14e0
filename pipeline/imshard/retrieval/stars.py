"""Group the nodes of a graph as stars: every member is linked to its group's centre, so groups cannot chain.

Nodes are numbered from 0, the better first. Pairs are (m, 2) arrays of nodes.
"""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

Nodes = NDArray[np.int64]
Pairs = NDArray[np.int64]

CROWD = 3


def distinct_pairs(pairs: Pairs, *, without: Pairs | None = None) -> Pairs:
    """Each pair of two different numbers once, sorted, the lower first, leaving out those in `without`."""
    dropped = np.empty((0, 2), np.int64) if without is None else without
    both = np.sort(np.concatenate([dropped, pairs]).astype(np.int64), axis=1)
    order = np.lexsort((both[:, 1], both[:, 0]))  # Stable, so a dropped pair comes before its repeats.
    both = both[order]
    first = np.diff(both, axis=0, prepend=both[:1] - 1).any(axis=1)
    return both[first & (order >= len(dropped)) & (both[:, 0] != both[:, 1])]


def find_centres(count: int, links: Pairs, apart: Pairs) -> Nodes:
    """The centre of each of `count` nodes. The best linked choose first, and no star holds a pair that is `apart`."""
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


def promising_pairs(centres: Nodes, links: Pairs, checked: Pairs, near: Pairs) -> Pairs:
    """Pairs not yet `checked` that would merge stars if they were links. There are at most a few for each node.

    `near` pairs a node, first, with each of its nearest neighbours.
    """
    sizes = np.bincount(centres, minlength=len(centres))
    best = np.arange(len(centres))
    np.minimum.at(best, centres, np.arange(len(centres)))

    # A star that was suspected of being linked to another is tried against that one's centre and best node.
    # Among many copies no neighbour stands out, so having several in one star is grounds for suspicion too.
    keys, counts = np.unique(near[:, 0] * len(centres) + centres[near[:, 1]], return_counts=True)
    crowded = np.column_stack(np.divmod(keys[counts >= CROWD], max(1, len(centres))))
    lesser, greater = centres[_crossings(np.concatenate([checked, crowded]), centres, sizes)].T
    suspected = [np.column_stack([lesser, hubs]) for hubs in (greater, best[greater])]

    # A star that is linked to a larger one offers all its members to that one's centre.
    outsider, insider = _crossings(links, centres, sizes).T
    stars, largest = np.unique(centres[outsider], return_index=True)
    offered = _with_members(centres, stars, centres[insider[largest]])

    # If that centre has refused the outsider, the member that is linked to it may make a better centre.
    offers = np.column_stack([outsider, centres[insider]])
    refused = insider[np.isin(_keys(offers, len(centres)), _keys(distinct_pairs(checked, without=links), len(centres)))]
    refused.sort()
    stars, first = np.unique(centres[refused], return_index=True)
    challenged = _with_members(centres, stars, refused[first])
    return distinct_pairs(np.concatenate([*suspected, offered, challenged]), without=np.concatenate([checked, links]))


def _crossings(pairs: Pairs, centres: Nodes, sizes: Nodes) -> Pairs:
    """The pairs that join two stars, each with its node in the lesser star first; those into large stars lead."""
    pairs = pairs[centres[pairs[:, 0]] != centres[pairs[:, 1]]]
    standing = sizes[centres[pairs]] * len(centres) - centres[pairs]
    pairs = np.take_along_axis(pairs, standing.argsort(axis=1), axis=1)
    return pairs[np.argsort(-standing.max(axis=1), kind="stable")]


def _with_members(centres: Nodes, stars: Nodes, partners: Nodes) -> Pairs:
    """Pair every member of each star with that star's partner."""
    partner = np.full(len(centres), -1)
    partner[stars] = partners
    members = np.flatnonzero(partner[centres] >= 0)
    return np.column_stack([members, partner[centres[members]]])


def _keys(pairs: Pairs, count: int) -> Nodes:
    return pairs.min(axis=1) * count + pairs.max(axis=1)
