import pickle

import dask.array as da
import faiss
import numpy as np
import pytest

from imshard.errors import StoreError, UsageError
from imshard.neighbours import Codec, VectorIndex, packing


class Reader:
    """Offers no more than the store's reader does, and notes its largest read."""

    def __init__(self, vectors):
        self._vectors, self.shape, self.largest = vectors.astype(np.float16), vectors.shape, 0

    def __getitem__(self, rows):
        assert isinstance(rows, slice) or (rows.ndim == 1 and rows.min() >= 0)
        self.largest = max(self.largest, len(self._vectors[rows]))
        return self._vectors[rows]


def assert_same_answers(first, second, queries):
    for ours, theirs in zip(first.search(queries), second.search(queries), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_shards_encoded_apart_assemble_without_reading_all_vectors_at_once(collection, recall_of):
    vectors, queries, _ = collection
    codec = Codec.train(vectors[: Codec.sample_size(len(vectors))], len(vectors), seed=3)
    shards = [pickle.loads(pickle.dumps(codec)).encode(shard) for shard in np.split(vectors, [0, 1, 7000, 20_001])]
    encoded = {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
    reader = Reader(vectors)
    index = VectorIndex.assemble(codec, encoded, reader, np.arange(len(vectors)) + 100)
    assert recall_of(index.search(queries)[0] - 100, queries, vectors) >= 0.95
    assert reader.largest < len(vectors)


@pytest.mark.parametrize("count", [1, 50, 9_000])
def test_additions_unlike_the_first_rows_work_with_the_old_codec(collection, make_vectors, recall_of, count):
    codec = Codec.train(collection[0][:8000], 2_000_000)  # Only a few additions fall in each of its lists.
    rows = make_vectors(count + 300, seed=9)
    queries, added = rows[:300], rows[300:]
    index = VectorIndex.assemble(codec, codec.encode(added), Reader(added), np.arange(count))
    assert recall_of(index.search(queries)[0], queries, added) >= 0.95
    np.testing.assert_array_equal(index.search(added, 1)[0][:, 0], np.arange(count))


def test_the_same_seed_gives_the_same_index_from_any_kind_of_array(collection):
    vectors = collection[0][:9000]
    first = VectorIndex.build(vectors).arrays()
    for other in da.from_array(vectors, chunks=(2000, 16)), np.asfortranarray(vectors, np.float64):
        np.testing.assert_equal(VectorIndex.build(other).arrays(), first)


def test_read_only_maps_are_searched_in_place(collection, tmp_path):
    _, queries, index = collection
    maps = {}
    for name, array in index.arrays().items():
        assert array.size and array.dtype.kind in "iuf"
        np.save(tmp_path / f"{name}.npy", array)
        maps[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    opened = VectorIndex.from_arrays(maps, index.vectors, index.ids)
    assert_same_answers(opened, index, queries)
    assert (opened.kind, opened.recall) == (index.kind, index.recall)
    scanner = index.codec.empty_faiss_index()
    packing.attach(scanner, maps["packed"], maps["list_sizes"])
    assert 0 < int(scanner.invlists.get_codes(0)) - maps["packed"].ctypes.data < len(maps["packed"])


def test_misaligned_codes_and_pickled_indexes_give_the_same_answers(collection):
    _, queries, index = collection
    shifted = np.concatenate([np.zeros(1, np.uint8), index.arrays()["packed"]])[1:]
    opened = VectorIndex.from_arrays(index.arrays() | {"packed": shifted}, index.vectors, index.ids)
    assert_same_answers(opened, index, queries)
    assert_same_answers(pickle.loads(pickle.dumps(index)), index, queries)


def test_codes_are_laid_out_as_faiss_lays_them_out(collection):
    vectors, _, index = collection
    codes = index.codec.encode(vectors[:32])["codes"]
    theirs = np.zeros(codes.size, np.uint8)
    index.codec.empty_faiss_index().get_CodePacker().pack_all(faiss.swig_ptr(codes), faiss.swig_ptr(theirs))
    ours = packing.pack(np.zeros(32, np.uint16), codes, np.array([32]))
    np.testing.assert_array_equal(ours[-codes.size - 32 * 8 : -32 * 8], theirs)


def test_an_index_of_128_dimensions_takes_under_100_bytes_a_vector(make_vectors):
    index = VectorIndex.build(make_vectors(20_000, 128))
    assert sum(array.nbytes for array in (*index.arrays().values(), index.ids)) < 100 * len(index)


def test_parts_that_do_not_belong_together_are_refused(collection):
    vectors, _, index = collection
    arrays = index.arrays()
    with pytest.raises(StoreError, match="30000 vectors"):
        VectorIndex.from_arrays(arrays, index.vectors[1:], index.ids[1:])
    with pytest.raises(StoreError, match="damaged"):
        VectorIndex.from_arrays(arrays | {"packed": arrays["packed"][:-1]}, index.vectors, index.ids)
    with pytest.raises(UsageError, match="encoded arrays"):
        VectorIndex.assemble(index.codec, index.codec.encode(vectors[:10]), index.vectors, index.ids)
    with pytest.raises(UsageError, match="3 dimensions"):
        index.codec.encode(np.eye(3))


@pytest.mark.parametrize("count", [5, 9_000])
def test_a_saved_index_loads_and_can_be_saved_over_while_open(collection, tmp_path, count):
    vectors, queries, _ = collection
    index, path = VectorIndex.build(vectors[:count], [f"{row}.jpg" for row in range(count)]), tmp_path / "index"
    index.save(path)
    loaded = VectorIndex.load(str(path))
    VectorIndex.build(np.eye(2)).save(path)
    assert_same_answers(loaded, index, queries)
    assert len(VectorIndex.load(path)) == 2
    assert list(tmp_path.iterdir()) == [path]


def test_missing_foreign_and_truncated_files_are_named(collection, tmp_path):
    path = tmp_path / "index"
    with pytest.raises(StoreError, match="Cannot open"):
        VectorIndex.load(path)
    with pytest.raises(StoreError, match="Cannot save"):
        collection[2].save(path / "below")
    collection[2].save(path)
    whole = path.read_bytes()
    flipped = whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]
    for contents, message in (b"", "not written by"), (whole[:80], "cut"), (whole[:-1], "cut"), (flipped, "damaged"):
        path.write_bytes(contents)
        with pytest.raises(StoreError, match=message):
            VectorIndex.load(path)
