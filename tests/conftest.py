import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

import imshard  # noqa: F401  Turns telemetry off before any test imports Prefect or ONNX Runtime.
from tests.miniature import miniature
from tests.support import fill, wait_until

KEY, SECRET = "testing", "testing-secret"


def pytest_addoption(parser):
    parser.addoption("--miniature", type=int, metavar="SCALE", help="Run every test within tests.miniature.")


@pytest.fixture(scope="session", autouse=True)
def sizes(request):
    with miniature(scale) if (scale := request.config.getoption("miniature")) else nullcontext():
        yield


def pytest_configure(config):
    """No test, and no process that one starts, sees the user's settings, Prefect server or cloud account."""
    for name in [name for name in os.environ if name.startswith(("IMSHARD_", "PREFECT_API", "AWS_"))]:
        del os.environ[name]
    home = tempfile.mkdtemp(prefix="imshard-tests-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    os.environ.update(
        PREFECT_HOME=home,
        PYTHONPATH=str(Path(__file__).parent / "plugins"),
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:1",
        AWS_EC2_METADATA_DISABLED="true",
    )


@pytest.fixture
def photos(tmp_path):
    fill(tmp_path / "photos", range(12))
    return tmp_path / "photos"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(scope="session")
def cluster():
    """A Dask cluster of separate processes, as users' own are."""
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, **environment):
    def listening():
        assert server.poll() is None, f"{command[0]} did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="session")
def moto():
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("minio is not on PATH")
    port = free_port()
    command = ["minio", "server", "--address", f"127.0.0.1:{port}", str(tmp_path_factory.mktemp("minio"))]
    environment = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with serving(command, port, **environment) as endpoint:
        yield endpoint


class Place:
    """A folder or a bucket that a test can change behind imshard's back."""

    def __init__(self, root, s3=None):
        self.root, self._s3, self._bucket = str(root), s3, str(root).removeprefix("s3://")

    def __truediv__(self, name):
        return f"{self.root}/{name}"

    def put(self, name, content):
        if self._s3:
            self._s3.put_object(Bucket=self._bucket, Key=name, Body=content)
        else:
            Path(self / name).parent.mkdir(parents=True, exist_ok=True)
            Path(self / name).write_bytes(content)

    def get(self, name):
        return (
            self._s3.get_object(Bucket=self._bucket, Key=name)["Body"].read()
            if self._s3
            else Path(self / name).read_bytes()
        )

    def delete(self, name):
        self._s3.delete_object(Bucket=self._bucket, Key=name) if self._s3 else os.unlink(self / name)


def new_bucket(endpoint, monkeypatch, tmp_path):
    import boto3
    from botocore.config import Config

    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    s3, name = (
        boto3.Session().client("s3", config=Config(retries={"max_attempts": 8})),
        f"bucket-{secrets.token_hex(4)}",
    )
    s3.create_bucket(Bucket=name)
    return Place(f"s3://{name}", s3)


@pytest.fixture
def bucket(moto, monkeypatch, tmp_path):
    return new_bucket(moto, monkeypatch, tmp_path)


@pytest.fixture(params=["disk", "moto", "minio"])
def place(request, monkeypatch, tmp_path):
    if request.param == "disk":
        return Place(tmp_path)
    return new_bucket(request.getfixturevalue(request.param), monkeypatch, tmp_path)
