"""On a machine with a CUDA GPU these run the half-precision path."""

import json
import sys

import numpy as np
import pytest

from imshard.errors import ModelError
from imshard.features import create_descriptor, features_key

MOBILENET = "mobilenetv4_conv_small.e2400_r224_in1k"


def save(network, folder):
    from timm.models._hub import save_for_hf

    save_for_hf(network, str(folder), safe_serialization=True)
    return str(folder)


def reference(network, pixels):
    import torch

    config = network.pretrained_cfg
    values = torch.tensor((pixels / 255 - config["mean"]) / config["std"], dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        rows = network.forward_head(network.eval().forward_features(values), pre_logits=True)
    return torch.nn.functional.normalize(rows).numpy()


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ModelError, match=r"pip install '\.\[torch\]'"):
        create_descriptor("timm", {"model": "resnet18"}).pinned()


@pytest.mark.parity
def test_a_model_named_as_in_timm_gives_its_features(photographs, cosines):
    import timm

    descriptor = create_descriptor("timm", {"model": MOBILENET}).pinned()
    assert (descriptor.model, descriptor.size) == (f"timm/{MOBILENET}", 224)
    pixels = photographs(descriptor)
    expected = reference(timm.create_model(MOBILENET, pretrained=True), pixels)
    assert cosines(descriptor.describe(pixels), expected).min() > 0.995


@pytest.mark.parity
def test_a_transformer_in_a_folder_runs_at_its_own_size_or_another(tmp_path, photographs, cosines):
    import timm
    import torch

    torch.manual_seed(0)
    network = timm.create_model("test_vit")
    descriptor = create_descriptor("timm", {"model": save(network, tmp_path)}).pinned()
    pixels = photographs(descriptor)
    features = descriptor.describe(pixels)
    assert next(descriptor.loaded().parameters()).is_cuda == torch.cuda.is_available()
    assert cosines(features, reference(network, pixels)).min() > 0.995
    np.testing.assert_allclose(descriptor.describe(pixels[2:3]), features[2:3], atol=2e-3)

    smaller = create_descriptor("timm", {"model": str(tmp_path), "size": 96}).pinned()
    assert smaller.describe(photographs(smaller)).shape == features.shape
    assert features_key("timm", smaller) != features_key("timm", descriptor)


@pytest.mark.parity
def test_weights_of_another_architecture_are_refused(tmp_path):
    import timm

    save(timm.create_model("test_vit"), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"architecture": "test_vit2"}))
    with pytest.raises(ModelError, match="timm cannot run"):
        create_descriptor("timm", {"model": str(tmp_path)}).pinned()


@pytest.mark.parity
@pytest.mark.parametrize("name", ["no_such_network", "resnet18.no_such_weights"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(ModelError, match="no pretrained model"):
        create_descriptor("timm", {"model": name}).pinned()
