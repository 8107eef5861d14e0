"""Workers that do not see what the driver sees. /proc/self/cwd stands for a mount: each process has its own."""

import os
import tarfile

import onnx
import pytest
from onnx import TensorProto, helper

import imshard
from imshard.errors import RunError, StoreError
from imshard.execution.workers import Workers
from tests.conftest import free_port
from tests.support import build, contents, fill

DRIVER_ONLY = "/proc/self/cwd"


@pytest.fixture
def remote(cluster, tmp_path, monkeypatch):
    """The shared cluster, with empty caches, no way to the hub, and another working folder than the driver's."""
    monkeypatch.chdir(tmp_path)
    before = cluster.run(lambda: dict(os.environ))
    bare = {"XDG_CACHE_HOME": f"{tmp_path}/theirs", "HF_HOME": f"{tmp_path}/theirs", "HF_HUB_OFFLINE": "1"}
    cluster.run(lambda: os.environ.update(bare))
    yield cluster
    for worker, variables in before.items():
        cluster.run(lambda kept: (os.environ.clear(), os.environ.update(kept)), variables, workers=[worker])


def refusal(client, sources, store, **options):
    with pytest.raises(RunError, match=r"Worker tcp://127\.0\.0\.1:\d+ cannot take part") as raised:
        build(sources, store, client=client, **options)
    with pytest.raises(StoreError, match="no store"):
        imshard.open(store)
    return str(raised.value)


def test_a_worker_without_the_source_is_named(remote, photos, store):
    fill(photos.parent / "b", [40])
    message = refusal(remote, [photos, f"{DRIVER_ONLY}/b"], store)
    assert f"cannot read {DRIVER_ONLY}/b/00040.jpg: No such file" in message and "1 more" in message


def test_archives_that_only_the_driver_can_open_are_not_called_unreadable(remote, photos, store, tmp_path):
    (tmp_path / "tars").mkdir()
    for number in range(2):
        with tarfile.open(tmp_path / "tars" / f"{number}.tar", "w") as archive:
            archive.add(photos / f"0000{number}.jpg", "one.jpg")
    assert "0.tar" in refusal(remote, f"{DRIVER_ONLY}/tars", store)


def test_a_worker_without_the_store_is_named(remote, photos):
    assert "cannot read the store" in refusal(remote, photos, f"{DRIVER_ONLY}/store")


def test_a_worker_of_another_version_is_named(remote, photos, store):
    old = min(remote.nthreads())
    remote.run(lambda: setattr(imshard, "__version__", "0.0.1"), workers=[old])
    try:
        message = refusal(remote, photos, store)
    finally:
        remote.run(lambda version: setattr(imshard, "__version__", version), imshard.__version__, workers=[old])
    assert message.startswith(f"Worker {old} ") and "imshard 0.0.1" in message and "more" not in message


def test_a_worker_that_joins_after_the_check_makes_it_itself(remote, photos, store, monkeypatch):
    monkeypatch.setattr(Workers, "check_each", lambda *_: None)
    assert "cannot read" in refusal(remote, f"{DRIVER_ONLY}/photos", store)


def test_a_night_with_no_change_needs_no_cluster(photos, store):
    build(photos, store)
    assert build(None, store, scheduler=f"tcp://127.0.0.1:{free_port()}").snapshot == 1


def test_workers_with_no_internet_get_the_models_through_the_store(remote, photos, store, tmp_path):
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, [1, 3, 4, 4])
    flat = helper.make_tensor_value_info("flat", TensorProto.FLOAT, [1, 48])
    graph = helper.make_graph([helper.make_node("Flatten", ["pixels"], ["flat"])], "own", [pixels], [flat])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), "own.onnx")
    settings = {"descriptors": {"mobilenet": {}, "onnx": {"model": f"{DRIVER_ONLY}/own.onnx", "size": 4}}}
    assert build(photos, store, client=remote, settings=settings).indexed == 12
    build(photos, tmp_path / "local", settings=settings)
    assert contents(store) == contents(tmp_path / "local")
    assert len(list((tmp_path / "theirs").rglob("*.onnx"))) == 2 and not list(store.rglob("*.onnx"))
