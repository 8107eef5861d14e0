"""The command line, as separate processes."""

import csv
import os
import subprocess
import sys

import psutil
import pyarrow.parquet as pq
import pytest

from tests.support import COMMAND, PIXEL_FLAGS, after_scan, build, cli, fill, records, write

AWKWARD = [
    "é😀.jpg",
    "a \"b\", 'c'.jpg",
    "line\nbreak.jpg",
    "f#12.jpg",
    "[1].jpg",
    "<b>.jpg",
    "\x1b[31m.jpg",
    "=1+1/x.jpg",
]
NOT_UTF8 = os.fsdecode(b"caf\xe9 100%.jpg")
SUMMARY = {
    "snapshot",
    "listed",
    "indexed",
    "failed",
    "skipped",
    "added",
    "changed",
    "moved",
    "removed",
    "decoded",
    "reread",
    "seconds",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("commands")
    for seed, name in enumerate(AWKWARD + [NOT_UTF8] * (sys.platform == "linux")):
        write(root / "in" / name, seed)
    write(root / "in/bad.jpg", b"")
    write(root / "in/notes.txt", b"")
    (summary,) = records("index", "in", "--labels", "folders", "--no-prefect", *PIXEL_FLAGS, cwd=root)
    assert summary.keys() >= SUMMARY
    assert summary["listed"] == summary["indexed"] + 2
    return root


def stored(root):
    return {str(path) for path in (root / "in").rglob("*.jpg") if path.name != "bad.jpg"}


def test_any_name_comes_back_intact_in_json(root):
    found = records("search", "in", "-k", "1", cwd=root)
    assert {row["path"] for row in found} == stored(root)
    assert all(row["query"] == row["path"] and row["rank"] == 1 and row["id"].isdigit() for row in found)
    for row in found[:9:4]:
        assert records("search", row["path"], "-k", "1", cwd=root)[0]["id"] == row["id"]


def test_a_table_keeps_one_line_a_row_and_no_control_codes(root):
    lines = cli("search", "in/[1].jpg", "-k", "100", cwd=root).stdout.splitlines()
    assert len(lines) == 1 + len(stored(root)) and not any("\x1b" in line for line in lines)


def test_export_is_intact_and_inert(root, tmp_path):
    cli("export", tmp_path / "out.csv", cwd=root)
    cli("export", tmp_path / "out.parquet", "--vectors", cwd=root)
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    table = pq.read_table(tmp_path / "out.parquet")
    assert table.column_names[:6] == list(rows[0])[:6] == ["id", "path", "width", "height", "label", "cluster"]
    assert [row["path"] for row in rows] == table["path"].to_pylist()
    assert {row["path"] for row in rows} >= {str(root / "in" / name) for name in AWKWARD}
    assert ({row["label"] for row in rows}, set(table["label"].to_pylist())) == ({"in", "'=1+1"}, {"in", "=1+1"})
    assert len(table["vector"][0]) == 128


def test_reading_commands_give_their_fields(root):
    assert records("status", cwd=root)[0].keys() >= {"snapshot", "listed", "indexed", "failed", "skipped", "recall"}
    assert [(row["status"], bool(row["reason"])) for row in records("errors", cwd=root)] == [
        ("corrupt", True),
        ("skipped", True),
    ]
    assert sum(row["size"] for row in records("clusters", cwd=root)) == len(stored(root))
    assert records("outliers", "-k", "1", cwd=root)[0].keys() >= {"path", "score", "reason"}
    assert records("duplicates", cwd=root) == []
    assert records("check", cwd=root)[0]["damaged"] == []
    for command in ("status", "clusters", "evaluate", "gc"):
        assert cli(command, cwd=root).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["status", "--store", "nowhere"], 1, "There is no store"),
        (["search", "absent.jpg"], 2, "no image at"),
        (["search", "in/bad.jpg"], 1, "empty"),
        (["search", "in", "--where", "nonsense >"], 2, "condition"),
        (["index", "--no-prefect", "--set", "projection.dims=3"], 2, "projection.dimensions"),
        (["index", "--no-prefect", "--set", "descriptors=hgo"], 2, "Did you mean 'hog'"),
        (["index", "--no-prefect", "--labels", "absent.csv"], 2, "absent.csv"),
        (["index", "--no-prefect", "absent"], 1, "nothing at"),
        (["index", "--no-prefect", "in", "--store", "in/notes.txt"], 1, "notes.txt"),
        (["export", "out.xlsx"], 2, ".parquet or .csv"),
        (["rollback"], 2, "no snapshot 0"),
    ],
)
def test_an_expected_error_is_a_line_or_two(root, arguments, status, message):
    done = cli(*arguments, status=status, cwd=root)
    assert message in done.stderr and len(done.stderr.splitlines()) <= 2 and not done.stdout


def test_with_no_network_and_no_model_the_error_gives_the_remedy(photos, store, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    environment = os.environ | offline | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = cli("index", photos, "--store", store, "--no-prefect", status=1, env=environment)
    assert "mobilenetv4" in done.stderr and "folder" in done.stderr and len(done.stderr.splitlines()) <= 2
    assert not (store / "snapshots").exists()


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [(["--help"], "numpy"), (["search", "in/[1].jpg"], "sklearn"), (["status"], "cv2")]
)
def test_reading_loads_neither_prefect_nor_dask(root, arguments, unwanted):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], cwd=root, capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in loaded
    assert not loaded & {"prefect", "dask", "distributed", unwanted}


def test_a_script_needs_no_main_guard(photos, store, tmp_path):
    script = f"import imshard\nprint(imshard.index({str(photos)!r}, store={str(store)!r}, profile='classic').indexed)\n"
    done = subprocess.run([sys.executable, write(tmp_path / "job.py", script.encode())], capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("12\n", "", 0)


def test_a_run_listens_on_loopback_alone(photos, store):
    def listening():
        return {each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}

    build(photos, store)
    before, during = listening(), set()
    fill(photos, [40])
    write(photos / "00001.jpg", (photos / "00001.jpg").read_bytes())  # Comparing it starts the cluster in the scan.
    build(None, store, wrap=after_scan(lambda: during.update(listening())))
    assert {address.ip for address in during - before} == {"127.0.0.1"}
    assert listening() == before


def test_the_demo_runs_and_finds_the_subject(tmp_path):
    found = records("demo", "--no-prefect", cwd=tmp_path)
    assert all("motorcycle" in row["path"] for row in found[:3])
