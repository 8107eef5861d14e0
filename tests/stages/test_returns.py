"""Images that leave the sources and come back."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image, ImageEnhance

import imshard
from imshard.errors import RunError
from tests.support import (
    after_scan,
    assert_each_finds_itself,
    build,
    column,
    contents,
    encoded,
    fill,
    manifest_of,
    picture,
    with_comment,
    write,
)


@pytest.fixture
def mount(photos, store):
    """A folder of five stored images, of which one has been renamed and one edited, so that no id is a first one."""
    fill(photos / "mount", range(50, 55))
    build(photos, store)
    (photos / "mount/00050.jpg").rename(photos / "mount/renamed.jpg")
    write(photos / "mount/00051.jpg", 61)
    build(None, store)
    return photos / "mount"


def away_for_a_night(folder, store):
    away = folder.rename(store.parent / "away")
    build(None, store)
    assert not any(path.startswith(str(folder)) for path in column(store, "id"))
    return away


@pytest.mark.parametrize("meanwhile", ["nothing", "refit", "gc", "copied", "new descriptor"])
def test_they_come_back_whole(photos, store, mount, meanwhile):
    before, features, thumbnail = (
        column(store, "id"),
        contents(store),
        imshard.open(store).thumbnail(mount / "00051.jpg"),
    )
    away = away_for_a_night(mount, store)
    settings = {"descriptors": {"hsv": {}}} if meanwhile == "new descriptor" else {}
    fill(photos, [20])
    build(None, store, refit=meanwhile in ("refit", "gc"), settings=settings)
    imshard.gc(store, keep_days=0 if meanwhile == "gc" else 7)
    shutil.copytree(away, mount) if meanwhile == "copied" else away.rename(mount)
    night = build(None, store, settings=settings)
    assert (night.added, night.returned, night.decoded) == (5, 5, 5 * (meanwhile in ("gc", "new descriptor")))
    assert column(store, "id").items() >= before.items() and not manifest_of(store).retired
    assert settings or contents(store).items() >= features.items()
    assert imshard.open(store).thumbnail(mount / "00051.jpg") == thumbnail
    assert_each_finds_itself(store, photos)
    assert build(None, store, settings=settings).snapshot == night.snapshot


def test_a_decision_comes_back_with_them(photos, store):
    copies = [write(photos / f"mount/{n}.jpg", encoded(picture(50, (200, 150)), quality=n)) for n in (70, 90)]
    build(photos, store)
    assert len(imshard.open(store).duplicates()) == 2
    imshard.open(store).mark_distinct(*copies)
    copies[0].rename(photos / "mount/renamed.jpg")
    build(None, store)
    away_for_a_night(photos / "mount", store).rename(photos / "mount")
    assert build(None, store).indexed == 14 and not len(imshard.open(store).duplicates())


def test_members_of_an_archive_come_back(tmp_path, photos, store):
    fill(tmp_path / "packed", range(50, 53))
    (photos / "mount").mkdir()
    shutil.make_archive(photos / "mount/a", "zip", tmp_path / "packed")
    build(photos, store)
    (photos / "mount/a.zip").rename(photos / "mount/b.zip")
    build(None, store)
    before = column(store, "id")
    away_for_a_night(photos / "mount", store).rename(photos / "mount")
    assert (build(None, store).decoded, column(store, "id")) == (0, before)


def test_a_folder_that_returns_keeps_the_id_of_a_file_edited_meanwhile(store, mount):
    before, away = column(store, "id"), away_for_a_night(mount, store)
    write(away / "renamed.jpg", 70)
    away.rename(mount)
    assert (build(None, store).decoded, column(store, "id")) == (1, before)


@pytest.mark.parametrize("alike", [True, False])
def test_a_name_that_is_used_again_passes_its_id_only_to_a_picture_that_looks_alike(store, mount, alike):
    before = column(store, "id")
    (mount / "renamed.jpg").unlink()
    build(None, store)
    write(mount / "renamed.jpg", encoded(ImageEnhance.Brightness(picture(50 if alike else 70)).enhance(0.8)))
    build(None, store)
    assert (column(store, "id") == before) == alike


@pytest.mark.parametrize("edit", ["comment", "orientation", "png text"])
def test_a_file_that_is_renamed_and_retagged_keeps_its_id(photos, store, edit):
    image, exif = picture(50), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    first, second = {
        "comment": (encoded(image), with_comment(encoded(image), b"holiday")),
        "orientation": (encoded(image), encoded(image, exif=exif)),
        "png text": (encoded(image, "PNG"), encoded(image, "PNG", dpi=(300, 300))),
    }[edit]
    old = write(photos / "old.jpg", first)
    build(photos, store)
    before = column(store, "id")[str(old)]
    old.unlink()
    new = write(photos / "new.jpg", second)
    night = build(None, store)
    assert (column(store, "id")[str(new)], night.moved, night.added, night.removed) == (before, 1, 0, 0)


def test_files_that_are_renumbered_and_retagged_keep_their_ids(photos, store):
    build(photos, store)
    files, before = sorted(photos.iterdir()), column(store, "id")
    for file, content in zip(files[1:] + files[:1], [file.read_bytes() for file in files], strict=True):
        write(file, with_comment(content, b"sorted"))
    build(None, store)
    assert [column(store, "id")[str(file)] for file in files[1:] + files[:1]] == [before[str(file)] for file in files]


def test_a_document_with_the_same_cover_is_another_image(photos, store):
    first, second = (encoded(picture(50), "TIFF", save_all=True, append_images=[picture(n)]) for n in (51, 52))
    write(photos / "first.tif", first)
    build(photos, store)
    before = column(store, "id")
    (photos / "first.tif").unlink()
    write(photos / "second.tif", second)
    build(None, store)
    assert column(store, "id")[str(photos / "second.tif")] not in before.values()


def test_identical_files_that_take_turns_away_keep_their_own_ids(tmp_path, photos, store):
    write(photos / "a/x.jpg", 50), write(photos / "b/x.jpg", 50)
    build(photos, store)
    before = column(store, "id")
    away = away_for_a_night(photos / "a", store)
    away.rename(photos / "a")
    away_for_a_night(photos / "b", store).rename(photos / "b")
    build(None, store)
    assert column(store, "id") == before


def test_a_file_keeps_its_id_when_it_takes_the_name_of_its_deleted_twin(photos, store):
    kept, spare = write(photos / "x (1).jpg", 50), write(photos / "x.jpg", 50)
    build(photos, store)
    before = column(store, "id")[str(kept)]
    spare.unlink()
    build(None, store)
    kept.rename(spare)
    build(None, store)
    assert column(store, "id")[str(spare)] == before


def test_a_damaged_file_restored_under_another_name_has_its_id(store, mount):
    before, whole = column(store, "id")[str(mount / "renamed.jpg")], (mount / "renamed.jpg").read_bytes()
    write(mount / "renamed.jpg", whole[:100])
    build(None, store)
    write(mount / "restored.jpg", whole)
    build(None, store)
    write(mount / "renamed.jpg", 70)
    build(None, store)
    ids = column(store, "id")
    assert ids[str(mount / "restored.jpg")] == before and len(set(ids.values())) == len(ids)


def test_images_that_a_rollback_takes_out_come_back_with_their_ids(photos, store):
    build(photos, store)
    fill(photos, [50])
    (photos / "00001.jpg").rename(photos / "one.jpg")
    build(None, store)
    (photos / "00050.jpg").rename(photos / "fifty.jpg")
    write(photos / "one.jpg", 61)
    build(None, store)
    before = column(store, "id")
    imshard.rollback(store, 1)
    assert (build(None, store).decoded, column(store, "id")) == (0, before)


@pytest.mark.parametrize("copy", [0, 1])
def test_the_retired_outlive_damage_to_one_copy(store, mount, copy):
    before, away = column(store, "id"), away_for_a_night(mount, store)
    (store / manifest_of(store).retired[0].copies[copy].name).write_bytes(b"noise")
    assert imshard.check(store, repair=True).repaired and imshard.check(store).damaged == []
    away.rename(mount)
    build(None, store)
    assert column(store, "id") == before


def test_a_folder_that_returns_vouches_for_no_other_folder(photos, store, mount):
    before = column(store, "id")[str(photos / "00001.jpg")]
    (photos / "00001.jpg").unlink()
    away_for_a_night(mount, store).rename(mount)
    write(photos / "00001.jpg", 70)
    assert build(None, store, dry_run=True).returned == build(None, store).returned == 5
    assert column(store, "id")[str(photos / "00001.jpg")] != before


def test_a_row_of_a_table_passes_its_id_to_no_other_picture(tmp_path, store):
    def night(*seeds):
        pq.write_table(pa.table({"image": [encoded(picture(seed)) for seed in seeds]}), tmp_path / "train.parquet")
        build(tmp_path / "train.parquet", store)
        return [column(store, "id")[f"{tmp_path}/train.parquet#{row}"] for row in range(len(seeds))]

    first, second = night(0, 1, 2, 3), night(0, 1, 2, 50)
    assert second[:3] == first[:3] and second[3] not in first
    assert night(0, 1, 2, 50, 3) == [*second, first[3]]


def test_a_given_vector_that_returns_with_other_values_has_its_id(tmp_path, store):
    def night(seed, keys):
        values = list(np.random.default_rng(seed).normal(size=(len(keys), 4)))
        pq.write_table(pa.table({"path": list(keys), "vector": values}), tmp_path / "vectors.parquet")
        imshard.index(tmp_path / "vectors.parquet", store=store, workers=1)
        return column(store, "id")

    first = night(0, "abcdef")
    assert len(night(1, "bcdef")) == 5 and night(2, "abcdef") == first


def test_new_settings_are_refused_while_an_archive_is_half_copied(tmp_path, photos, store):
    fill(tmp_path / "packed", range(50, 53))
    archive = Path(shutil.make_archive(photos / "a", "zip", tmp_path / "packed"))
    build(photos, store)
    write(archive, archive.read_bytes()[:500])
    with pytest.raises(RunError, match="3 cannot be read"):
        build(None, store, settings={"descriptors": {"hsv": {}}})


def test_an_id_is_inherited_beside_a_file_that_stays_unreadable(photos, store):
    def build_without_the_first():
        first = write(photos / "first.jpg", 99)
        return build(photos, store, wrap=after_scan(first.unlink))

    build_without_the_first()
    before, old = column(store, "id"), photos / "00003.jpg"
    new = write(photos / "tagged.jpg", with_comment(old.read_bytes(), b"holiday"))
    old.unlink()
    assert build_without_the_first().failed == 1
    assert column(store, "id")[str(new)] == before[str(old)]
