"""Any model of the timm library, run by PyTorch."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.errors import ModelError
from imshard.features.base import View
from imshard.features.neural.files import checked_hash, is_local, locate
from imshard.features.neural.network import WEIGHTS, Network
from imshard.features.neural.runtime import first_line


class TimmModel(Network):
    """The features that feed the model's classifier, at unit length. On a CUDA GPU they are made in float16.

    `model` is a timm name, a Hugging Face name, or a folder with config.json and model.safetensors.
    """

    batch: ClassVar[int] = 32

    size: int | None = Field(None, ge=16, le=4096)
    """The side of the input, in pixels. The default is the one that the model was trained on."""
    fit: Literal["stretch", "crop", "pad"] = "stretch"

    @property
    def view(self) -> View:
        return View(self.size or self._training()["input_size"][-1], fit=self.fit)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.unit_rows(_forward(self.loaded(), pixels))

    def pinned(self) -> Self:
        _require_extra()
        named = self.model_copy(update={"model": _repository(self.model)})
        pinned = named.pinned_to(locate(named.model, WEIGHTS)).model_copy(update={"size": named.view.side})
        pinned._create()
        return pinned

    def load(self) -> Any:
        _require_extra()
        import torch

        torch.set_num_threads(1)
        return self._create().to("cuda" if torch.cuda.is_available() else "cpu")

    def parts(self) -> dict[str, Path]:
        return {name: self._folder() / name for name in ("config.json", WEIGHTS)}

    def _folder(self) -> Path:
        model = _repository(self.model)
        locate(model, "config.json")
        return locate(model, WEIGHTS).parent

    def _training(self) -> dict[str, Any]:
        """What the publisher recorded of the model's input."""
        path = self._folder() / "config.json"
        try:
            training = json.loads(path.read_bytes())["pretrained_cfg"]
            return {"input_size": training["input_size"], "fixed": training.get("fixed_input_size", False)}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path} does not describe a timm model. For others, use the onnx descriptor.") from error

    def _create(self) -> Any:
        """The model on the CPU, once it has run on a blank picture."""
        import timm
        import torch

        folder, side = self._folder(), self.view.side
        checked_hash([folder / WEIGHTS], self.sha256)
        options = {"img_size": side} if self._training()["fixed"] else {}
        try:
            # Asked for no classes at once, timm would also pass over other tensors that do not match.
            network = timm.create_model(f"local-dir:{folder}", pretrained=True, **options)
            network.reset_classifier(0)
            network = network.eval().to(memory_format=torch.channels_last)
            _forward(network, np.zeros((1, side, side, 3), np.uint8))
        except Exception as error:  # timm reports a mismatch with assertions and several other types.
            raise ModelError(f"timm cannot run '{self.model}' at {side} pixels: {first_line(error)}.") from error
        return network


def _require_extra() -> None:
    if not (find_spec("timm") and find_spec("torch")):
        raise ModelError("The timm descriptor needs PyTorch and timm. In imshard's folder, run: pip install '.[torch]'")


def _repository(model: str) -> str:
    """The Hugging Face name for one of timm's own, such as resnet18."""
    if "/" in model or is_local(model):
        return model
    _require_extra()
    import timm

    try:
        return str(timm.models.get_pretrained_cfg(model, allow_unregistered=False).hf_hub_id or f"timm/{model}")
    except RuntimeError as error:
        raise ModelError(f"timm has no pretrained model '{model}'. See timm.list_pretrained().") from error


def _forward(network: Any, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    import torch

    device = next(network.parameters()).device
    mean, std = (255 * torch.tensor(network.pretrained_cfg[name], device=device) for name in ("mean", "std"))
    with torch.inference_mode(), torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
        # Bytes cross to the GPU, a quarter the size of floats.
        values = (torch.tensor(np.ascontiguousarray(pixels), device=device) - mean) / std
        return network(values.permute(0, 3, 1, 2)).flatten(1).float().cpu().numpy()
