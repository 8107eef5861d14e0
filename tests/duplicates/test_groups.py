import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st

from imshard.duplicates.comparison import overlay_copies
from imshard.duplicates.follow_up import FOLLOW_UPS, follow_up
from imshard.duplicates.groups import find_groups
from imshard.duplicates.pairs import NO_PAIRS
from imshard.duplicates.verdicts import Flaw


def collection(count, **columns):
    plain = {"width": 100, "height": 100, "size": 1000, "format": "jpeg", "blur": 0.1, "flaws": 0}
    digests = [int(number).to_bytes(16) for number in columns.pop("digest", range(count))]
    named = {"id": np.arange(count), "path": pa.array([f"{row:05d}.jpg" for row in range(count)], pa.large_string())}
    filled = {name: np.full(count, value) for name, value in plain.items()}
    return pa.table(named | filled | columns | {"digest": pa.array(digests, pa.binary(16))})


def pairs(*listed):
    return np.array(listed, np.int64).reshape(-1, 2)


def members(groups):
    return sorted(sorted(ids) for ids in groups.group_by("group").aggregate([("id", "list")])["id_list"].to_pylist())


def completed(images, checked, judge, neighbours):
    """The copies that are known once the follow-ups have run."""
    copies, todo = NO_PAIRS, checked
    for _ in range(FOLLOW_UPS + 1):
        copies = np.concatenate([copies, pairs(*(pair for pair in todo if judge(*pair)))])
        todo = follow_up(images, copies, checked, np.arange(len(images)), neighbours)
        checked = np.concatenate([checked, todo])
    return copies


@pytest.mark.parametrize("count", [0, 1, 5])
def test_without_duplicates_there_are_no_rows(count):
    assert len(find_groups(collection(count), NO_PAIRS)) == 0
    assert len(follow_up(collection(count), NO_PAIRS, NO_PAIRS, np.arange(count), np.zeros((count, 0), np.int64))) == 0


def test_identical_files_make_one_group_without_any_pair():
    images = collection(20_000, digest=[7] * 20_000)
    groups = find_groups(images, NO_PAIRS)
    assert groups["keep"].to_pylist() == [True] + [False] * 19_999
    assert groups.slice(5, 1).select(["group", "kind", "spare_bytes"]).to_pylist() == [
        {"group": 0, "kind": "identical", "spare_bytes": 19_999_000}
    ]


def test_a_group_has_the_kind_of_its_loosest_tie():
    images = collection(9, digest=[0, 0, 2, 2, 4, 5, 6, 7, 8])
    groups = find_groups(images, pairs((3, 4), (5, 6)), similar=pairs((6, 7), (3, 4)))
    kinds = dict(zip(groups["id"].to_pylist(), groups["kind"].to_pylist(), strict=True))
    assert members(groups) == [[0, 1], [2, 3, 4], [5, 6, 7]]
    assert [kinds[0], kinds[2], kinds[5]] == ["identical", "copy", "similar"]


@pytest.mark.parametrize(
    ("columns", "reasons"),
    [
        ({"flaws": [Flaw.BORDERED, 0], "width": [200, 100]}, ["no border", "added border"]),
        ({"flaws": [Flaw.CROPPED, Flaw.BORDERED | Flaw.ENLARGED]}, ["whole picture", "cropped"]),
        ({"width": [100, 200], "size": [9, 1]}, ["most pixels", "fewer pixels"]),
        ({"format": ["jpeg", "png"]}, ["lossless format", "lossy format"]),
        ({"blur": [0.7, 0.1], "size": [9, 1]}, ["sharpest", "less sharp"]),
        ({"blur": [0.1, 0.12], "size": [1, 9]}, ["largest file", "smaller file"]),
        ({"path": ["a (1).jpg", "a.jpg"], "digest": [0, 0]}, ["shortest path", "same bytes as the image to keep"]),
        ({"path": ["b.jpg", "a.jpg"]}, ["first by name", "later by name"]),
    ],
)
def test_the_better_image_is_kept_and_the_reason_given(columns, reasons):
    groups = find_groups(collection(2, **columns), pairs((0, 1)))
    assert groups.select(["id", "keep", "reason"]).to_pydict() == {
        "id": [1, 0],
        "keep": [True, False],
        "reason": reasons,
    }


def test_a_chain_is_cut_into_stars():
    groups = find_groups(collection(100), pairs(*((row, row + 1) for row in range(99))))
    assert max(map(len, members(groups))) == 3


def test_pairs_of_deleted_images_are_ignored():
    assert members(find_groups(collection(3), pairs((0, 1), (2, 99)), apart=pairs((0, 98)))) == [[0, 1]]


def test_not_a_duplicate_holds_through_a_third_image_and_for_twins():
    images = collection(4, digest=[0, 1, 2, 2])
    assert members(find_groups(images, pairs((0, 1), (0, 2)), apart=pairs((3, 1)))) == [[0, 1], [2, 3]]
    assert members(find_groups(images, NO_PAIRS, apart=pairs((2, 3)))) == []


def test_follow_ups_gather_the_crops_of_an_original_that_is_not_the_centre_at_first():
    # 0 is the original; the crops 1 and 2 overlap too little to be copies of each other.
    def judge(one, other):
        return {one, other} != {1, 2} and max(one, other) < 6

    neighbours = np.array([[0, 1, 3, 4]] * 7)
    copies = completed(collection(7), pairs((1, 0), (1, 3), (1, 4), (2, 0)), judge, neighbours)
    assert members(find_groups(collection(7), copies)) == [[0, 1, 2, 3, 4, 5]]


def test_rivals_for_keeping_meet_each_other():
    images, star = collection(4, flaws=[Flaw.CROPPED, 0, 0, Flaw.GREY]), pairs((0, 1), (0, 2), (0, 3))
    assert follow_up(images, star, star, np.arange(4), np.zeros((4, 0), np.int64)).tolist() == [[1, 2]]


def test_a_slow_pan_gives_no_giant_group(photos, evidence):
    frames = [evidence(photos["coffee"].crop((at, 100, at + 240, 280))) for at in range(100, 200)]
    rows = np.arange(100)
    neighbours = np.argsort(np.abs(rows[:, None] - rows), axis=1, kind="stable")[:, 1:11]
    checked = np.column_stack([rows[:-1], rows[1:]])
    copies = completed(
        collection(100), checked, lambda one, other: overlay_copies(frames[one], frames[other]), neighbours
    )
    assert 2 <= max(map(len, members(find_groups(collection(100), copies)))) <= 15


some_pairs = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=15).map(lambda listed: pairs(*listed))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.integers(0, 15), min_size=12, max_size=12),
    some_pairs,
    some_pairs,
    some_pairs,
    st.permutations(range(12)),
)
def test_groups_are_disjoint_respect_the_user_and_ignore_order(digests, copies, apart, similar, order):
    images = collection(12, digest=digests)
    groups = find_groups(images, copies, apart=apart, similar=similar)
    assert groups.equals(find_groups(images.take(order), copies[::-1, ::-1], apart=apart[::-1], similar=similar[::-1]))
    assert len(set(groups["id"].to_pylist())) == len(groups)
    assert [len(ids) for ids in members(groups.filter(groups["keep"]))] == [1] * len(members(groups))
    for ids in members(groups):
        assert len(ids) > 1
        assert not any(one != other and one in ids and other in ids for one, other in apart)
