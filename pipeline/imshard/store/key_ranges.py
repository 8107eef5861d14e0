"""List many ranges of a bucket's keys at once. One request gives a thousand keys, and must wait for the one before.

Nothing says where the keys lie, so cuts between ranges are guessed from the pages seen. A bad guess costs a request.
"""

import os
import re
import string
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

PAGE = 1000
_STREAMS = 24
_RUNS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
_PLAIN_KEY = re.compile(r"([\w=-][\w.=-]*/)*[\w=-][\w.=-]*", re.ASCII)
"""A client may escape other keys, and so start a range in the wrong place."""

Entry = Mapping[str, Any]


class KeyRange(NamedTuple):
    after: str
    until: str | None
    """The last key that it may hold."""


EVERY_KEY = KeyRange("", None)


class _Begun(NamedTuple):
    pages: Iterator[list[Entry]]
    after: str
    """Empty if the listing cannot be taken up again from here."""
    until: str | None


def list_by_ranges(
    pages_after: Callable[[str], Iterator[list[Entry]]], prefix: str, keys: KeyRange, most: float, rest: list[KeyRange]
) -> Iterator[list[Entry]]:
    """Pages that have each entry once, in no set order. `pages_after(key)` gives those whose `path` comes after it.

    Past `most` entries, the ranges that are left go to `rest`, for other workers.
    """
    ranges = [_Begun(pages_after(keys.after), *keys)]
    with ThreadPoolExecutor(_STREAMS) as pool:
        while ranges:
            active, ranges = ranges[:_STREAMS], ranges[_STREAMS:]
            room = _STREAMS - len(active) - len(ranges)
            for (pages, _, until), page in zip(active, pool.map(_next_page, active), strict=True):
                inside = page if until is None else [each for each in page if each["path"] <= until]
                yield inside
                most -= len(inside)
                if page and len(inside) == len(page):
                    names = [each["path"] for each in page]
                    in_order = len(names) >= PAGE and names == sorted(names)  # Some stores keep no order.
                    cuts = _cuts(names, prefix, until)[: max(room, 0)] if in_order else []
                    last = names[-1] if in_order and _PLAIN_KEY.fullmatch(names[-1]) else ""
                    ranges += map(_Begun, [pages, *map(pages_after, cuts)], [last, *cuts], [*cuts, until])
                    room -= len(cuts)
            if most <= 0:
                rest += [KeyRange(after, until) for _, after, until in ranges if after]
                ranges = [each for each in ranges if not each.after]


def _next_page(keys: _Begun) -> list[Entry]:
    return next(keys.pages, [])


def _cuts(keys: list[str], prefix: str, until: str | None) -> list[str]:
    """Likely keys after a full page, ascending: its last, with one of the slowest-changing characters counted on."""
    last, changing = keys[-1], len(os.path.commonprefix([keys[0], keys[-1]]))  # noqa: RUF071  Keys are not paths.
    for at in (*range(changing - 1, len(prefix) - 1, -1), changing):
        later = next((run.partition(last[at])[2][:9] for run in _RUNS if last[at] in run), "")
        cuts = [last[:at] + each for each in later]
        if cuts := [cut for cut in cuts if (until is None or cut < until) and _PLAIN_KEY.fullmatch(cut)]:
            return cuts
    return []
