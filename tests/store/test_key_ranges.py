import hashlib
import random
from bisect import bisect
from unittest import mock

import pytest
from hypothesis import given, settings, strategies as st

from imshard.store import buckets, key_ranges


def in_stretches(pages_after, prefix, most=float("inf")):
    """Every entry. What one call leaves over, further calls list."""
    todo = [key_ranges.EVERY_KEY]
    while todo:
        for page in key_ranges.list_by_ranges(pages_after, prefix, todo.pop(), most, todo):
            yield from page


def listed(keys, prefix="", most=float("inf")):
    """The keys that were found, how many requests that took, and how many rounds of them."""
    keys, requests, rounds = sorted(keys), [], []

    def pages_after(key):
        for start in range(bisect(keys, key), len(keys) + 1, key_ranges.PAGE):
            requests.append(start)
            yield [{"path": each} for each in keys[start : start + key_ranges.PAGE]]

    class Counting(key_ranges.ThreadPoolExecutor):
        def map(self, *arguments):
            rounds.append(None)
            return super().map(*arguments)

    with mock.patch.object(key_ranges, "ThreadPoolExecutor", Counting):
        return (
            sorted(each["path"] for each in in_stretches(pages_after, prefix, most)),
            len(requests),
            len(rounds),
        )


@settings(derandomize=True, deadline=None)
@given(st.sets(st.text("019afZ/é#.", min_size=1, max_size=5), max_size=200), st.integers(2, 5), st.integers(1, 300))
def test_every_key_comes_once(names, page, most):
    keys = [f"p/{name}" for name in names]
    with mock.patch.object(key_ranges, "PAGE", page):
        assert listed(keys, "p/", most)[0] == sorted(keys)


NAMES = [
    lambda n: f"in/IMG_{n:07d}.jpg",
    lambda n: f"in/{n // 700:04d}/{n}.jpg",
    lambda n: f"in/{hashlib.md5(str(n).encode()).hexdigest()}.jpg",
    lambda n: f"in/{2015 + n % 10}/{n % 12 + 1:02d}/{n % 28 + 1:02d}/photo-{n}.jpg",
]


@pytest.mark.parametrize("name", NAMES)
def test_usual_names_are_listed_in_far_fewer_rounds_than_pages(name):
    keys = sorted(map(name, range(300_000)))
    found, requests, rounds = listed(keys, "in/")
    assert found == keys
    assert rounds < 300 / 3 and requests < 300 * 4


def test_a_store_that_keeps_no_order_is_read_from_start_to_end():
    entries = [{"path": f"{number:05d}"} for number in random.Random(0).sample(range(3000), 3000)]
    pages = {"": iter([entries[start : start + 1000] for start in (0, 1000, 2000)])}
    assert list(in_stretches(pages.pop, "", 1)) == entries


def test_a_real_server_starts_each_range_where_it_is_asked_to(place, monkeypatch):
    if not place.root.startswith("s3"):
        pytest.skip("a disk has no pages")
    names = sorted(
        f"{folder}/{number:02d} é#%20.jpg" for folder in ("a1", "a5", "b", "é") for number in range(0, 60, 5)
    )
    for name in names:
        place.put(f"in/{name}", b"x")
    for module in (key_ranges, buckets):
        monkeypatch.setattr(module, "PAGE", 2)
    assert sorted(name for name, _ in buckets.list_objects(place / "in")) == names


@pytest.mark.parametrize("name", NAMES)
def test_a_long_listing_is_soon_shared_among_many_workers(name):
    keys, waves, wave, found = sorted(map(name, range(400_000))), 0, [key_ranges.EVERY_KEY], 0

    def pages_after(key):
        for start in range(bisect(keys, key), len(keys) + 1, key_ranges.PAGE):
            yield [{"path": each} for each in keys[start : start + key_ranges.PAGE]]

    with mock.patch.object(key_ranges, "PAGE", 100):
        while wave:
            shares, wave, waves = wave, [], waves + 1
            found += sum(
                len(page) for each in shares for page in key_ranges.list_by_ranges(pages_after, "in/", each, 6500, wave)
            )
    assert found == len(keys) and waves <= 8
