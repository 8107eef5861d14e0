"""Finding, pinning and caching weights."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from imshard.errors import ModelError, UsageError
from imshard.features import create_descriptor, features_key
from imshard.features.neural.network import WEIGHTS


@pytest.fixture
def cold_cache(tmp_path, monkeypatch, mobilenet_file):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "imshard"


@pytest.fixture
def folder(tmp_path, mobilenet_file):
    (tmp_path / "model").mkdir()
    shutil.copyfile(mobilenet_file, tmp_path / "model" / WEIGHTS)
    return tmp_path / "model"


def rewrite(folder, name, change):
    weights = {key: array.copy() for key, array in load_file(folder / WEIGHTS).items()}
    save_file(weights | {name: np.ascontiguousarray(change(weights[name]))}, folder / WEIGHTS)


def python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)


def test_pinning_records_the_hash_of_the_weights(mobilenet_file):
    assert create_descriptor("mobilenet").pinned().sha256 == hashlib.sha256(mobilenet_file.read_bytes()).hexdigest()


def test_the_same_weights_in_a_folder_are_the_same_features(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    local = create_descriptor("mobilenet", {"model": folder.name}).pinned()
    assert local.model == str(folder)
    assert features_key("mobilenet", local) == features_key("mobilenet", create_descriptor("mobilenet").pinned())


def test_a_warm_cache_needs_neither_the_hub_nor_onnx():
    for name in ("mobilenet", "dinov2"):
        create_descriptor(name).pinned()
    result = python(
        "import sys, numpy as np\n"
        "from imshard.features import create_descriptor\n"
        "for name in ('mobilenet', 'dinov2'):\n"
        "    descriptor = create_descriptor(name).pinned()\n"
        "    descriptor.describe(np.zeros((1, descriptor.size, descriptor.size, 3), np.uint8))\n"
        "print(sorted({'onnx', 'huggingface_hub', 'safetensors', 'torch'} & set(sys.modules)))"
    )
    assert result.stdout.strip() == "[]", result.stderr


def test_a_cold_cache_is_filled_again_with_the_same_features(photographs, tmp_path, monkeypatch):
    descriptor = create_descriptor("mobilenet").pinned()
    pixels = photographs(descriptor)
    before = descriptor.describe(pixels)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    np.testing.assert_array_equal(descriptor.describe(pixels), before)
    assert [path.suffix for path in (tmp_path / "imshard" / "networks").iterdir()] == [".onnx"]


def test_a_damaged_graph_is_rebuilt(cold_cache, photographs):
    descriptor = create_descriptor("mobilenet", {"size": 100}).pinned()
    (graph,) = (cold_cache / "networks").iterdir()
    whole = graph.read_bytes()
    graph.write_bytes(whole[:1000])
    assert descriptor.describe(photographs(descriptor)).shape == (6, 1920)
    assert graph.read_bytes() == whole


def test_weights_with_another_hash_are_refused(folder, photographs, tmp_path, monkeypatch):
    descriptor = create_descriptor("mobilenet", {"model": str(folder)}).pinned()
    rewrite(folder, "bn1.bias", lambda bias: bias + 1)
    with pytest.raises(ModelError, match=descriptor.sha256[:12]):
        descriptor.pinned()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(ModelError, match=descriptor.sha256[:12]):
        descriptor.describe(photographs(descriptor))


def test_the_weights_of_another_network_are_refused(folder):
    with pytest.raises(ModelError, match=r"does not hold Dinov2 weights.*facebook/dinov2-small"):
        create_descriptor("dinov2", {"model": str(folder)}).pinned()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("blocks.0.1.conv.weight", lambda kernel: kernel[:, :16]),
        ("conv_head.weight", lambda kernel: kernel[:, :16]),
        ("bn1.bias", lambda bias: bias * np.nan),
    ],
)
def test_weights_that_cannot_run_are_refused_and_not_cached(folder, cold_cache, name, change):
    rewrite(folder, name, change)
    with pytest.raises(ModelError, match="does not hold MobileNet weights"):
        create_descriptor("mobilenet", {"model": str(folder)}).pinned()
    assert not list(cold_cache.rglob("*.onnx"))


@pytest.mark.parametrize("content", [b"", b"version 1\noid sha256:0\nsize 15223016\n"])
def test_a_file_that_is_not_safetensors_is_refused(tmp_path, content):
    (tmp_path / WEIGHTS).write_bytes(content)
    with pytest.raises(ModelError, match="does not hold MobileNet weights"):
        create_descriptor("mobilenet", {"model": str(tmp_path)}).pinned()


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(ModelError, match=f"holds no {WEIGHTS}"):
        create_descriptor("mobilenet", {"model": str(tmp_path)}).pinned()
    with pytest.raises(ModelError, match="neither a path that exists"):
        create_descriptor("mobilenet", {"model": str(tmp_path / "gone")}).pinned()


def test_no_network_and_no_cache_gives_one_error_with_the_remedy(tmp_path):
    code = "from imshard.features import create_descriptor; create_descriptor('mobilenet').pinned()"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        folders = dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE"), str(tmp_path))
        result = python(code, HF_ENDPOINT=endpoint, NO_PROXY="127.0.0.1", no_proxy="127.0.0.1", **folders)
    assert "Retrying" not in result.stderr
    assert "ModelError: Cannot download model.safetensors" in result.stderr.splitlines()[-1]
    assert "`model` setting" in result.stderr.splitlines()[-1]


def test_a_cache_that_cannot_be_written_is_named(folder, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(ModelError, match="XDG_CACHE_HOME"):
        create_descriptor("mobilenet", {"model": str(folder)}).pinned()


@pytest.mark.parametrize(("name", "size"), [("mobilenet", 190), ("mobilenet", 32), ("dinov2", 160)])
def test_a_size_that_the_network_cannot_take_is_refused(name, size):
    with pytest.raises(UsageError, match=f"descriptors.{name}.size"):
        create_descriptor(name, {"size": size})
