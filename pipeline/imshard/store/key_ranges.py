"""List many ranges of a bucket's keys at once. One request gives a thousand keys, and must wait for the one before.

Nothing says where the keys lie, so cuts between ranges are guessed from the pages seen. A bad guess costs a request.
"""

import os
import re
import string
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

PAGE = 1000
_STREAMS = 24
_RUNS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
_PLAIN_KEY = re.compile(r"([\w=-][\w.=-]*/)*[\w=-][\w.=-]*", re.ASCII)
"""A client may escape other keys, and so start a range in the wrong place."""

Entry = Mapping[str, Any]


class _Range(NamedTuple):
    pages: Iterator[list[Entry]]
    until: str | None
    """The last key that it may hold."""


def list_by_ranges(pages_after: Callable[[str], Iterator[list[Entry]]], prefix: str) -> Iterator[Entry]:
    """Every entry once, in no set order. `pages_after(key)` gives those whose `path` comes after it, or all for ""."""
    ranges = [_Range(pages_after(""), None)]
    with ThreadPoolExecutor(_STREAMS) as pool:
        while ranges:
            active, ranges = ranges[:_STREAMS], ranges[_STREAMS:]
            room = _STREAMS - len(active) - len(ranges)
            for (pages, until), page in zip(active, pool.map(_next_page, active), strict=True):
                inside = [each for each in page if until is None or each["path"] <= until]
                yield from inside
                if page and len(inside) == len(page):
                    cuts = _cuts([each["path"] for each in page], prefix, until)[: max(room, 0)]
                    ranges += map(_Range, [pages, *map(pages_after, cuts)], [*cuts, until])
                    room -= len(cuts)


def _next_page(keys: _Range) -> list[Entry]:
    return next(keys.pages, [])


def _cuts(keys: list[str], prefix: str, until: str | None) -> list[str]:
    """Likely keys after a full page, ascending: its last, with one of the slowest-changing characters counted on."""
    if len(keys) < PAGE or any(first >= second for first, second in pairwise(keys)):  # Some stores keep no order.
        return []
    last, changing = keys[-1], len(os.path.commonprefix([keys[0], keys[-1]]))  # noqa: RUF071  Keys are not paths.
    for at in (*range(changing - 1, len(prefix) - 1, -1), changing):
        later = next((run.partition(last[at])[2][:9] for run in _RUNS if last[at] in run), "")
        cuts = [last[:at] + each for each in later]
        if cuts := [cut for cut in cuts if (until is None or cut < until) and _PLAIN_KEY.fullmatch(cut)]:
            return cuts
    return []
