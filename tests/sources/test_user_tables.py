import pytest

from imshard.errors import UsageError
from imshard.sources.user_tables import read_user_table

CLEAN = "path,label,price,code\na.jpg,007,1.5,007\nb é.jpg,NA,20,12\n"
ROWS = [
    {"path": "a.jpg", "label": "007", "price": 1.5, "code": "007"},
    {"path": "b é.jpg", "label": "NA", "price": 20.0, "code": "12"},
]


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_user_table(str(tmp_path / "t.csv"), ["path", "label"], 0).to_pylist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("path,label", " Path , LABEL"),
        CLEAN.replace("\n", ",,\n\n,,,,,\n"),
        "Labels, spring 2026\n\n" + CLEAN,
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("a.jpg", '"a.jpg"').replace(",", ", "),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.jpg,cat\n", "no header row with 'path' and 'label'"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ("path,label\nx,y.jpg,cat\n", "Line 2 .* has 3 cells"),
        ('path,label\n"a.jpg,cat\nb.jpg,dog\n', "not valid CSV"),
        ("path,label,Label\na,b,c\n", "more than one column named 'label'"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "2"], [1234.5, 2]),
        (["1,234", "2"], ["1,234", "2"]),
        (["#DIV/0!", "n/a", "3"], [None, None, 3]),
        (["NA", "Sea\xa0bass"], ["NA", "Sea bass"]),
    ],
)
def test_a_column_becomes_numbers_only_where_that_is_certain(tmp_path, cells, values):
    rows = read(tmp_path, "path;label;extra\n" + "".join(f"a.jpg;x;{cell}\n" for cell in cells))
    assert [row["extra"] for row in rows] == values
