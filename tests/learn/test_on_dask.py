"""The same fits on real clusters, which listen on loopback only."""

import os
import signal
from functools import partial

import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from imshard.errors import UsageError
from imshard.learn import PCA, FuzzyCMeans, GaussianMixture, KMeans, RowBlocks, blocks, lloyd
from imshard.learn.statistics import scatter

X = np.random.default_rng(0).standard_normal((9 * 8192, 4), dtype=np.float32)


def cluster(workers, *, processes=False):
    return Client(
        n_workers=workers,
        threads_per_worker=1,
        processes=processes,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def from_files(folder, load=np.load, client=None):
    paths = [folder / f"{number}.npy" for number in range(9)]
    for path, piece in zip(paths, np.split(X, 9), strict=True):
        np.save(path, piece)
    return RowBlocks([partial(load, path) for path in paths], [8192] * 9, 4, client)


def fit_all(rows):
    models = (
        PCA(2),
        KMeans(9, max_iter=3),
        FuzzyCMeans(3, init=X[:3], max_iter=2),
        GaussianMixture(2, max_iter=1, means_init=X[:2]),
    )
    return [model.fit(rows).to_arrays() for model in models]


@pytest.mark.parametrize("workers", [1, 4])
def test_any_number_of_workers_gives_the_bits_of_a_local_fit(workers, tmp_path):
    expected = fit_all(X)
    with cluster(workers) as client:
        assert_equal(fit_all(from_files(tmp_path)), expected)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("share", [0.25, 0], ids=["kept", "streamed"])
def test_dask_and_zarr_arrays_run_on_the_current_client(tmp_path, monkeypatch, share):
    monkeypatch.setattr(blocks, "KEPT_SHARE", share)
    fit = partial(lloyd.fit_centres, k=5, seed=0, init=X[:5], max_iter=2, pruning_work=0)
    expected = fit(X).centres
    stored = zarr.create_array(tmp_path / "rows", data=X, chunks=(8192, 4))
    with cluster(5):
        for rows in (stored, da.from_zarr(stored).persist()):
            assert_array_equal(fit(rows).centres, expected)


def test_a_fit_inside_a_task_does_not_wait_for_its_own_worker(tmp_path):
    with cluster(1) as client:
        assert client.submit(scatter, from_files(tmp_path)).result(timeout=60).count == len(X)


def test_a_bad_block_on_a_worker_raises_the_clear_error():
    with cluster(1), pytest.raises(UsageError, match="Row 0 contains NaN"):
        KMeans(2).fit(RowBlocks([partial(np.full, (5, 2), np.nan)], [5], 2))


def test_blocks_stay_put_and_a_killed_worker_changes_nothing(tmp_path, monkeypatch):
    fit = partial(lloyd.fit_centres, k=40, seed=0, init=X[:40], max_iter=8, tol=0, pruning_work=0)
    expected = fit(X)
    log, passes, loads_before, killed = tmp_path / "loads", [], [], []

    def logged_load(path):
        with log.open("a") as file:
            file.write("x")
        return np.load(path)

    def kill_a_worker_midway(*arguments, **options):
        passes.append(1)
        if len(passes) == 5:
            loads_before.append(len(log.read_text()))
            held = client.run(lambda dask_worker: (dask_worker.state.nbytes, os.getpid()))
            killed.append(max(held.values())[1])
            os.kill(killed[0], signal.SIGKILL)
        return blocks.map_reduce(*arguments, **options)

    monkeypatch.setattr(lloyd, "map_reduce", kill_a_worker_midway)
    with cluster(2, processes=True) as client:
        found = fit(from_files(tmp_path, logged_load, client))
        assert killed[0] not in client.run(os.getpid).values()
    assert loads_before == [9] and len(passes) > 5
    assert_array_equal(found.centres, expected.centres)
    assert_array_equal(found.labels, expected.labels)


def test_lazy_results_feed_the_next_fit(tmp_path):
    def cluster_projected(rows):
        return KMeans(4, spherical=True, max_iter=2).fit(PCA(3).fit(rows).transform(rows)).cluster_centers_

    expected = cluster_projected(X[:20_000])
    with cluster(2):
        found = cluster_projected(zarr.create_array(tmp_path / "rows", data=X[:20_000], chunks=(5000, 2)))
    assert_allclose(found, expected, atol=1e-3)
