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


Share = tuple[KeyRange, ...]
"""What one worker lists."""
EVERY_KEY: Share = (KeyRange("", None),)


class _Begun(NamedTuple):
    pages: Iterator[list[Entry]]
    after: str
    """Empty if the listing cannot be taken up again from here."""
    until: str | None


def list_by_ranges(
    pages_after: Callable[[str], Iterator[list[Entry]]], prefix: str, share: Share, most: float, rest: list[Share]
) -> Iterator[list[Entry]]:
    """Pages that have each entry once, in no set order. `pages_after(key)` gives those whose `path` comes after it.

    Past `most` entries, what is left goes to `rest`, for other workers.
    """
    ranges, seen = [_Begun(pages_after(after), after, until) for after, until in share], list[str]()
    with ThreadPoolExecutor(_STREAMS) as pool:
        while ranges:
            active, ranges = ranges[:_STREAMS], ranges[_STREAMS:]
            room = _STREAMS - len(active) - len(ranges)
            for (pages, after, until), page in zip(active, pool.map(_next_page, active), strict=True):
                inside = page if until is None else [each for each in page if each["path"] <= until]
                yield inside
                most -= len(inside)
                seen += (each["path"] for each in inside[-1:])
                if page and len(inside) == len(page):
                    names = [each["path"] for each in page]
                    in_order = len(names) >= PAGE and names == sorted(names)  # Some stores keep no order.
                    steady = _shared_length(after or names[0], names[-1])
                    positions = [*range(steady - 1, len(prefix) - 1, -1), *([steady] if until is None else [])]
                    nearest = next(filter(None, (_cuts(names[-1], at, until) for at in positions)), [])
                    cuts = nearest[: max(room, 0)] if in_order else []
                    last = names[-1] if in_order and _PLAIN_KEY.fullmatch(names[-1]) else ""
                    streams = [pages, *map(pages_after, cuts)]
                    ranges += map(_Begun, streams, [last, *cuts], [*cuts, until])
                    room -= len(cuts)
            if most <= 0:
                # The keys so far were a worker's fill, so the first character in which they differ parts such fills.
                coarse = _shared_length(*seen)
                rest += _shared_out([each for each in ranges if each.after], prefix, coarse, grouping=len(share) == 1)
                ranges = [each for each in ranges if not each.after]


def _next_page(keys: _Begun) -> list[Entry]:
    return next(keys.pages, [])


def _shared_out(ranges: list[_Begun], prefix: str, coarse: int, *, grouping: bool) -> list[Share]:
    """Cut the ranges at the character `coarse` and those before it. Those that lie between two cuts make one share."""
    short, shares = [], list[Share]()
    for _, after, until in ranges:
        cuts = [cut for at in range(coarse, len(prefix) - 1, -1) for cut in _cuts(after, at, until)]
        if grouping and until and not cuts and until[coarse + 1 :]:
            short.append(KeyRange(after, until))
        else:
            shares += zip(map(KeyRange, [after, *cuts], [*cuts, until]))
    return sorted([*shares, tuple(sorted(short))] if short else shares)


def _shared_length(*keys: str) -> int:
    return len(os.path.commonprefix(keys))  # noqa: RUF071  Keys are not paths.


def _cuts(last: str, at: int, until: str | None) -> list[str]:
    """Likely keys after `last`, ascending: its beginning, with the character `at` counted on."""
    later = next((run.partition(last[at])[2][:9] for run in _RUNS if last[at:] and last[at] in run), "")
    cuts = [last[:at] + each for each in later]
    return [cut for cut in cuts if (until is None or cut < until) and _PLAIN_KEY.fullmatch(cut)]
