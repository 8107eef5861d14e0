"""The graphs built here, against the publishers' own code."""

import numpy as np
import pytest

from imshard.features import create_descriptor
from imshard.features.neural.mobilenet_graph import LAYOUT_WEIGHT, layout_patterns, pooling_weights
from imshard.features.neural.network import IMAGENET_MEAN, IMAGENET_STD

pytestmark = pytest.mark.parity


def normalised(pixels):
    import torch

    return torch.tensor((pixels / 255 - IMAGENET_MEAN) / IMAGENET_STD, dtype=torch.float32).permute(0, 3, 1, 2)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def timm_mobilenet():
    import timm

    name = create_descriptor("mobilenet").model
    return timm.create_model(f"hf-hub:{name}", pretrained=True).eval().requires_grad_(False)


def test_the_float_layers_are_those_of_timm(timm_mobilenet, photographs, float_trunk):
    pixels = photographs(create_descriptor("mobilenet"))
    network = timm_mobilenet
    expected = network.blocks[:4](network.bn1(network.conv_stem(normalised(pixels))))
    np.testing.assert_allclose(float_trunk(pixels), expected.permute(0, 2, 3, 1), atol=2e-3)


@pytest.mark.parametrize("size", [192, 224])
def test_mobilenet_agrees_with_timm(timm_mobilenet, photographs, cosines, size):
    import torch

    descriptor, network, side = create_descriptor("mobilenet", {"size": size}), timm_mobilenet, size // 32
    pixels = photographs(descriptor)
    trunk = network.blocks[:4](network.bn1(network.conv_stem(normalised(pixels))))
    weighted = network.blocks[4](trunk) * torch.tensor(pooling_weights(side)).reshape(side, side) * side**2
    content = unit(network.forward_head(weighted, pre_logits=True).numpy())
    layout = unit((layout_patterns(side) @ trunk.flatten(2).mT.numpy()).reshape(len(pixels), -1))
    agreement = cosines(descriptor.describe(pixels), np.hstack([content, LAYOUT_WEIGHT * layout]))
    assert agreement.mean() > 0.95
    assert agreement.min() > 0.9


def test_dinov2_agrees_with_transformers(photographs, cosines):
    from transformers import AutoModel

    descriptor = create_descriptor("dinov2")
    pixels = photographs(descriptor)
    network = AutoModel.from_pretrained(descriptor.model).eval().requires_grad_(False)
    expected = unit(network(normalised(pixels)).pooler_output.numpy())
    assert cosines(descriptor.describe(pixels), expected).min() > 0.97
