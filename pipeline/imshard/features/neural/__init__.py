"""Descriptors that run a pretrained network."""

NEURAL: dict[str, str] = {
    "mobilenet": "imshard.features.neural.mobilenet:MobileNet",
    "dinov2": "imshard.features.neural.dinov2:Dinov2",
    "onnx": "imshard.features.neural.onnx_model:OnnxModel",
    "timm": "imshard.features.neural.timm_model:TimmModel",
}
