import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from imshard.errors import ModelError
from imshard.features import create_descriptor, features_key

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), dtype=np.uint8) // np.uint8([1, 2, 4])
PLAIN = {"size": 8, "mean": [0, 0, 0], "std": [1, 1, 1]}
MAPS = "(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Identity(x) }"


def write(path, text, weights=None, **options):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    if weights is not None:
        model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    onnx.save(model, path, **options)
    return str(path)


def pinned(model, **options):
    return create_descriptor("onnx", {"model": model, **PLAIN, **options}).pinned()


def assert_rows(descriptor, expected):
    expected = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(descriptor.describe(PIXELS), expected, atol=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        MAPS,
        "(float[n,8,8,3] x) => (float[n,8,8,3] y) { y = Identity(x) }",
        "(float16[n,c,h,w] x) => (float16[n,c,h,w] y) { y = Identity(x) }",
        "(uint8[1,8,8,3] x) => (float[1,8,8,3] y) { y = Cast<to=1>(x) }",
    ],
)
def test_the_input_is_laid_out_and_typed_as_the_model_asks(tmp_path, text):
    assert_rows(pinned(write(tmp_path / "own.onnx", text)), PIXELS.mean(axis=(1, 2)))


def test_preprocessing_follows_the_options_and_is_part_of_the_identity(tmp_path):
    write(tmp_path / "model.onnx", MAPS)
    descriptor = pinned(str(tmp_path), channels="bgr", mean=[0.1, 0.2, 0.3], std=[1, 2, 4], fit="crop")
    assert descriptor.view == (8, True, "crop")
    assert_rows(descriptor, (PIXELS.mean(axis=(1, 2))[:, ::-1] / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4])
    assert features_key("onnx", descriptor) != features_key("onnx", pinned(str(tmp_path)))


def test_a_named_output_of_tokens_gives_its_first_or_their_mean(tmp_path):
    text = "(float[1,8,8,3] x) => (float[1,8,8,3] y, float[1,64,3] tokens) {y=Identity(x) tokens=Reshape(x, weights)}"
    model = write(tmp_path / "own.onnx", text, np.array([1, 64, 3]))
    assert_rows(pinned(model, output="tokens"), PIXELS[:, 0, 0])
    assert_rows(pinned(model, output="tokens", tokens="mean"), PIXELS.mean(axis=(1, 2)))
    with pytest.raises(ModelError, match="Did you mean 'tokens'"):
        pinned(model, output="token")


def test_weights_kept_beside_the_graph_are_pinned_too(tmp_path):
    text = "(float[1,8,8,3] x) => (float[1,500] y) { flat = Flatten(x) y = MatMul(flat, weights) }"
    weights = np.random.default_rng(0).normal(size=(192, 500)).astype(np.float32)
    model = write(tmp_path / "own.onnx", text, weights, save_as_external_data=True, location="own.data")
    assert_rows(pinned(model), PIXELS.reshape(3, -1) @ weights)
    descriptor = pinned(model, fit="pad")
    (tmp_path / "own.data").write_bytes((-weights).tobytes())
    with pytest.raises(ModelError, match=descriptor.sha256[:12]):
        descriptor.describe(PIXELS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MAPS.replace("8", "16"), r"\[1, 3, 16, 16\].*descriptors.onnx.size"),
        ("(float[1,3,8,8] x, float[1] mask) => (float[1,3,8,8] y) { y = Mul(x, mask) }", "only a picture"),
        ("(float[1,3,8,8] x) => (float[1,3,8,8] y) { minus = Neg(x) y = Sqrt(minus) }", "NaN"),
    ],
)
def test_a_model_that_cannot_describe_a_picture_is_refused(tmp_path, text, message):
    with pytest.raises(ModelError, match=message):
        pinned(write(tmp_path / "own.onnx", text))


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_file_that_is_not_onnx_is_refused(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="an ONNX model"):
        pinned(str(tmp_path))
