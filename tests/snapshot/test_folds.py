from collections import Counter

import pyarrow as pa
from hypothesis import given, settings, strategies as st

from imshard.snapshot.folds import Leaders, Tally

SCHEMA = pa.schema({"group": pa.string(), "score": pa.int64(), "row": pa.int64()})


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 4))), st.integers(1, 9), st.integers(0, 5))
def test_parts_give_what_sorting_and_counting_the_whole_does(pairs, length, count):
    rows = [{"group": group, "score": score, "row": row} for row, (group, score) in enumerate(pairs)]
    overall, grouped, tally = Leaders(count, "score"), Leaders(count, "score", within=["group"]), Tally("group")
    for start in range(0, len(rows) + 1, length):
        for fold in (overall, grouped, tally):
            fold.add(pa.Table.from_pylist(rows[start : start + length], SCHEMA))
    ordered = sorted(rows, key=lambda row: row["score"])
    assert overall.table.to_pylist() == ordered[:count]
    each_group = ([row for row in ordered if row["group"] == group][:count] for group in "abc")
    assert grouped.table.to_pylist() == [row for some in each_group for row in some]
    counted = zip(tally.table["group"].to_pylist(), tally.table["count"].to_pylist(), strict=True)
    assert list(counted) == sorted(Counter(group for group, _ in pairs).items())
