import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

from imshard.errors import StoreError
from imshard.store import sorted_tables
from imshard.store.files import Store
from imshard.store.place_sets import PlaceSet
from imshard.store.sorted_tables import GREATEST, LEAST, Held, in_key_order, write_sorted
from tests.miniature import miniature

KEYS = st.integers(-6, 6) | st.sampled_from([LEAST, GREATEST]) | st.integers(LEAST, GREATEST)
TABLES = st.lists(st.lists(KEYS, min_size=1, max_size=40), max_size=4)
QUICK = settings(derandomize=True, deadline=None, max_examples=40)


def table_of(keys):
    columns = {"key": pa.array(keys, pa.int64()), "text": pa.array(map(str, keys), pa.large_string())}
    return in_key_order(pa.table(columns))


def stored(folder, lists):
    """Every other one is a file."""
    store, tables = Store(str(folder)), map(table_of, lists)
    with miniature():
        return store, [Held(each) if at % 2 else write_sorted(store, str(at), each) for at, each in enumerate(tables)]


@QUICK
@given(TABLES, st.lists(KEYS, max_size=8))
def test_reading_keys_gives_just_their_rows(tmp_path_factory, lists, wanted):
    store, tables = stored(tmp_path_factory.mktemp("sorted"), lists)
    found = sorted_tables.read_keys(store, pickle.loads(pickle.dumps(tables)), table_of([]).schema, wanted)
    assert found["text"].to_pylist() == [str(key) for keys in lists for key in sorted(keys) if key in wanted]


@QUICK
@given(st.lists(KEYS, min_size=1, max_size=60, unique=True), KEYS)
def test_reading_around_a_key_gives_its_neighbours(tmp_path_factory, keys, wanted):
    store, tables = stored(tmp_path_factory.mktemp("sorted"), [keys])
    found = sorted_tables.read_around(store, tables, table_of([]).schema, np.array([wanted]))["key"].to_pylist()
    below, above = sorted(key for key in keys if key < wanted), sorted(key for key in keys if key >= wanted)
    assert {*below[-1:], *above[:1]} <= set(found) and len(found) < 20


@QUICK
@given(TABLES, st.integers(1, 30))
def test_ranges_part_the_keys_and_lose_no_row(tmp_path_factory, lists, rows):
    store, tables = stored(tmp_path_factory.mktemp("sorted"), lists)
    ranges = sorted_tables.key_ranges(tables, rows)
    assert all(before[1] + 1 == after[0] for before, after in pairwise(ranges))
    parts = (sorted_tables.read_between(store, sorted_tables.narrowed(tables, *each), None, *each) for each in ranges)
    assert [key for part in parts for key in sorted(part["key"].to_pylist())] == sorted(sum(lists, []))  # noqa: RUF017


@QUICK
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1))
def test_a_row_that_is_there_twice_is_not_there(rows):
    left = sorted_tables.without_pairs(pa.table(list(zip(*rows, strict=True)), ["key", "value"])).to_pydict()
    assert sorted(zip(*left.values(), strict=True)) == sorted(row for row, n in Counter(rows).items() if n % 2)


def test_damage_anywhere_in_a_file_is_named_or_does_no_harm(tmp_path):
    store, (table,) = stored(tmp_path, [range(30)])
    path, expected, named = tmp_path / table.file.name, table_of(range(30)), 0
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            assert sorted_tables.read_between(Store(store.location), [table], None) == expected
        except StoreError:
            named += 1
    assert named > len(whole) / 8
    path.write_bytes(whole[:-1])
    with pytest.raises(StoreError, match=r"0\.arrows is damaged"):
        sorted_tables.read_keys(Store(store.location), [table], None, [3])


@QUICK
@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 20))), st.integers(0, 6))
def test_a_set_of_places_has_just_its_own(members, cut):
    places = np.array(sorted(segment << 24 | slot for segment, slot in members), np.int64)
    asked = np.append(-1, np.arange(8)[:, None] << 24 | np.arange(30))
    has = PlaceSet([places[places < cut << 24], places[places >= cut << 24]]).has(asked)
    assert asked[has].tolist() == places.tolist()
