"""No command writes over what imshard reads."""

import os
import shutil
import stat

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imshard
from imshard.errors import ImshardError, UsageError
from imshard.gallery import Gallery
from imshard.views.report import write_report
from tests.support import build, cli, encoded, fill, no_room, picture, write


def save(store, target):
    write_report(Gallery(store), target) if str(target).endswith(".html") else imshard.open(store).export(target)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    fill(home / "photos", range(4)), fill(home / "listed", [10, 11])
    for name, seed in (("photos/train.parquet", 20), ("far.parquet", 21), ("unread.parquet", 22)):
        pq.write_table(pa.table({"image": [encoded(picture(seed))]}), home / name)
    (home / "photos/linked.parquet").symlink_to(home / "far.parquet")
    write(home / "list.csv", b"path\nlisted/00010.jpg\nlisted/00011.jpg\n")
    (
        write(home / "photos/notes.csv", b'"id","path","width","label"\n'),
        write(home / "photos/index.html", b"<p>My album"),
    )
    write(home / "unread.csv", b"Labels\r\rPath;Label\r00001.jpg;dog\r")
    build([home / "photos", home / "list.csv"], home / "store")
    imshard.open(home / "store").export(home / "labels.csv")
    write(home / "labels.csv", (home / "labels.csv").read_bytes().replace(b"36,,", b'36,"cat",'))
    build(None, home / "store", labels=home / "labels.csv")
    return home


INPUTS = ["photos/train.parquet", "far.parquet", "list.csv", "labels.csv", "listed/00010.jpg", "store/annotations"]


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("way", ["symbolic", "hard", "folder"])
@pytest.mark.parametrize("suffix", [".csv", ".html"])
def test_an_input_is_refused_by_any_name(home, tmp_path, name, way, suffix):
    file = next((home / name).glob("*/*")) if name.startswith("store") else home / name
    before, target = file.read_bytes(), tmp_path / f"out{suffix}"
    if way == "folder":
        (tmp_path / "there").symlink_to(file.parent)
        target = tmp_path / "there" / file.name
    else:
        os.symlink(file, target) if way == "symbolic" else os.link(file, target)
    with pytest.raises(UsageError, match="Choose another name" if way != "folder" or suffix == ".csv" else "name"):
        save(home / "store", target)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "name", ["photos/notes.csv", "photos/index.html", "unread.csv", "unread.parquet", "store/a.csv"]
)
def test_other_files_of_a_source_tables_of_images_and_the_store_are_refused(home, name):
    with pytest.raises(UsageError, match="Choose another name"):
        save(home / "store", home / name)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.html"])
def test_an_earlier_output_is_replaced_even_inside_a_source_and_stays_whole_on_a_full_disk(home, name):
    save(home / "store", target := home / "photos" / name)
    target.chmod(0o600)
    save(home / "store", target)
    before = target.read_bytes()
    with no_room(bool), pytest.raises(ImshardError, match="No space"):
        save(home / "store", target)
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (before, 0o600)


def test_a_label_file_that_only_the_settings_name_is_refused(home, tmp_path):
    shutil.copy(home / "labels.csv", tmp_path / "next.csv")
    write(tmp_path / "night.yaml", b"labels: next.csv\n")
    refused = cli("export", "next.csv", "--store", home / "store", "--config", "night.yaml", status=2, cwd=tmp_path)
    assert "is a file of labels" in refused.stderr


def test_inputs_in_a_bucket_are_refused(bucket, tmp_path):
    pq.write_table(pa.table({"image": [encoded(picture(seed)) for seed in range(3)]}), tmp_path / "train.parquet")
    bucket.put("in/train.parquet", (tmp_path / "train.parquet").read_bytes())
    build(bucket / "in", bucket / "store")
    for target in (
        bucket / "in/train.parquet",
        (bucket / "in/train.parquet").replace("s3:", "s3a:"),
        bucket / "store/a.csv",
    ):
        with pytest.raises(UsageError, match="Choose another name"):
            save(bucket / "store", target)
    for name in ("in/out.parquet", "in/out.parquet", "report.html"):
        save(bucket / "store", bucket / name)
    assert pq.read_table(pa.BufferReader(bucket.get("in/out.parquet"))).num_rows == 3
