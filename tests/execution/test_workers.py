import time

import pytest
from distributed import Client, LocalCluster, Security, get_worker

from imshard.config.settings import ClusterAccess
from imshard.errors import RunError, UsageError
from imshard.execution.workers import CALLS_A_THREAD, Workers
from tests.conftest import free_port
from tests.deploy.tls import certificates, greets


def naps(workers, count, seconds=0.05):
    """Yields the address of the worker that ran each task."""
    calls = ((seconds,) for _ in range(count))
    return (address for _, address in workers.stream(lambda each: time.sleep(each) or get_worker().address, calls))


def test_only_a_few_calls_a_thread_are_in_flight():
    made = []
    calls = (made.append(number) or (-number,) for number in range(60))
    with Workers(2) as workers:
        for done, (position, result) in enumerate(workers.stream(abs, calls)):
            assert result == position and len(made) - done <= 2 * CALLS_A_THREAD
    assert done == 59


def test_no_calls_reach_no_cluster():
    with Workers(scheduler=f"tcp://127.0.0.1:{free_port()}") as workers:
        assert workers.map(abs, []) == []


def test_workers_may_join_and_leave_in_mid_run(small_cluster):
    seen = []
    with Workers(scheduler=small_cluster.scheduler_address) as workers:
        for address in naps(workers, 10_000):
            seen.append(address)
            if len(seen) == 1:
                small_cluster.scale(5)  # More than the tasks that were in flight for one.
            if len(set(seen)) == 5:
                break
        results = naps(workers, 40)
        next(results)
        small_cluster.scale(1)
        assert len(list(results)) == 39
    assert len(set(seen)) == 5


def test_a_run_that_is_left_with_no_worker_ends(small_cluster):
    with Workers(None, small_cluster.scheduler_address, ClusterAccess(wait_seconds=0.5)) as workers:
        results = naps(workers, 1000)
        next(results)
        small_cluster.scale(0)
        with pytest.raises(RunError, match=r"no worker for 0\.5 s"):
            list(results)


def test_a_lost_scheduler_is_one_clear_error(small_cluster):
    with Workers(None, small_cluster.scheduler_address, ClusterAccess(connect_seconds=2)) as workers:
        results = naps(workers, 1000)
        next(results)
        small_cluster.close()
        with pytest.raises(RunError, match="scheduler was lost"):
            list(results)


def test_an_absent_scheduler_is_named():
    address = f"tcp://127.0.0.1:{free_port()}"
    with Workers(None, address, ClusterAccess(connect_seconds=0.3)) as workers, pytest.raises(RunError, match=address):
        workers.call(abs, 1)


def test_a_tls_scheduler_admits_only_its_own_certificates(tmp_path, loopback):
    ours, others = certificates(tmp_path / "ours"), certificates(tmp_path / "others")
    roles = {f"tls_{role}_{part}": ours[f"tls_{part}"] for role in ("scheduler", "worker") for part in ("cert", "key")}
    security = Security(tls_ca_file=ours["tls_ca_file"], **roles)
    security.tls_client_cert, security.tls_client_key = ours["tls_cert"], ours["tls_key"]
    with LocalCluster(n_workers=1, security=security, **loopback | {"protocol": "tls://"}) as cluster:

        def call(address=cluster.scheduler_address, seconds=1, **files):
            with Workers(None, address, ClusterAccess(connect_seconds=seconds, **files)) as workers:
                return workers.call(abs, -3)

        assert call(seconds=20, **ours) == 3
        assert greets(cluster.scheduler_address, **ours)
        assert not greets(cluster.scheduler_address, ours["tls_ca_file"])
        with pytest.raises(RunError, match="needs a certificate"):
            call()
        with pytest.raises(RunError, match="and the certificate"):
            call(**others | {"tls_ca_file": ours["tls_ca_file"]})
        with pytest.raises(RunError, match="Cannot use"):
            call(cluster.scheduler_address.replace("tls://", "tcp://"))
        with pytest.raises(UsageError, match="Cannot load the TLS files"):
            call(**ours | {"tls_key": str(tmp_path / "absent")})


def test_a_cluster_class_adapts_and_is_closed(tmp_path, loopback):
    options = loopback | {"n_workers": 0, "protocol": "tls://"}
    access = ClusterAccess(
        cluster="distributed.LocalCluster", options=options, maximum=2, **certificates(tmp_path / "a")
    )
    with Workers(access=access) as workers:
        seen = set()
        for address in naps(workers, 100, seconds=1.2):
            seen.add(address)
            if len(seen) == 2:
                break
        cluster = workers.client.cluster
        assert len(cluster.workers) == 2 and all(address.startswith("tls://") for address in seen)
    assert cluster.status.name == "closed"


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"cluster": "collections.OrderedDict"}, UsageError, "takes a class such as"),
        ({"cluster": "dask_nothing.Cluster"}, UsageError, "cannot be imported"),
        ({"cluster": "distributed.LocalCluster", "minimum": 3, "maximum": 2}, UsageError, "cannot be below"),
        ({"cluster": "distributed.LocalCluster", "tls_cert": "a.pem"}, UsageError, "TLS needs"),
        ({"cluster": "distributed.SpecCluster", "options": {"colour": 1}}, RunError, "colour"),
    ],
)
def test_wrong_cluster_settings_are_named(settings, error, message):
    with Workers(access=ClusterAccess(**settings)) as workers, pytest.raises(error, match=message):
        workers.call(abs, 1)


def test_a_scheduler_without_imshard_is_named(small_cluster, monkeypatch):
    def absent(*_):
        raise ModuleNotFoundError("No module named 'imshard'")

    monkeypatch.setattr(Client, "run_on_scheduler", absent)
    with Workers(None, small_cluster.scheduler_address) as workers, pytest.raises(RunError, match="scheduler cannot"):
        workers.call(abs, 1)
