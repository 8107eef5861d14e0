import logging

import pytest
from distributed import LocalCluster


@pytest.fixture
def loopback():
    """Options for a cluster that has real sockets, but no processes to start."""
    return {
        "processes": False,
        "threads_per_worker": 1,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }


@pytest.fixture
def small_cluster(loopback):
    with LocalCluster(n_workers=1, **loopback) as cluster:
        yield cluster
