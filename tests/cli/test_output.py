import io
import json
import math
from contextlib import redirect_stdout

import pyarrow as pa
from hypothesis import given, settings, strategies as st

from imshard_flows.cli.output import print_tables

SCHEMA = pa.schema({"id": pa.int64(), "label": pa.string(), "score": pa.float64(), "keep": pa.bool_()})
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "id": st.integers(0, 2**63 - 1),
            "label": st.none() | st.text(),
            "score": st.none() | st.floats() | st.sampled_from([0.0, 1.0, -2.0]),
            "keep": st.none() | st.booleans(),
        }
    ),
    min_size=1,
)


def printed(rows, as_json):
    with redirect_stdout(io.StringIO()) as output:
        print_tables([pa.Table.from_pylist(rows, SCHEMA)], as_json)
    return output.getvalue().split("\n")[:-1]


@settings(derandomize=True, deadline=None)
@given(ROWS)
def test_json_gives_back_each_value_with_its_type(rows):
    for row, line in zip(rows, printed(rows, as_json=True), strict=True):
        score = row["score"] if row["score"] is not None and math.isfinite(row["score"]) else None
        found = json.loads(line)
        assert found == row | {"id": str(row["id"]), "score": score} and type(found["score"]) is type(score)


@settings(derandomize=True, deadline=None)
@given(ROWS)
def test_a_table_has_one_line_a_row_whatever_its_text(rows):
    assert [line.split()[0] for line in printed(rows, as_json=False)] == ["id", *(str(row["id"]) for row in rows)]
