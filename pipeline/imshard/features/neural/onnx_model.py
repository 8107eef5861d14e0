"""Any ONNX model that takes one square picture."""

from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from imshard.config.checking import nearest
from imshard.errors import ModelError
from imshard.features.base import View
from imshard.features.neural.files import checked_hash, is_local, locate
from imshard.features.neural.network import IMAGENET_MEAN, IMAGENET_STD, Network
from imshard.features.neural.runtime import first_line, open_session

_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


class OnnxModel(Network):
    """One output of the user's own model, at unit length.

    The input may have its channels first or last. A float input gets `(pixel / 255 - mean) / std`, and a uint8
    input gets the pixels as they are.
    """

    locations: ClassVar[tuple[str, ...]] = ("model", "file")

    file: str = "model.onnx"
    """The model's path inside the folder or repository, unless `model` is the file itself."""
    size: int = Field(224, ge=1, le=4096)
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    channels: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = IMAGENET_STD
    """`mean` and `std` are in the order of `channels`."""
    output: str | None = None
    """The output's name. The default is the first."""
    tokens: Literal["first", "mean"] = "first"
    """How a (1, tokens, width) output becomes a row. A feature map is averaged over its cells."""

    @property
    def view(self) -> View:
        return View(self.size, fit=self.fit)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        # One image a call: many exports fix the batch size, and quantised ones let images affect each other.
        session = self.loaded()
        return self.unit_rows(np.stack([self._run(session, image) for image in pixels]))

    def pinned(self) -> Self:
        pinned = self.pinned_to(*self._files())
        pinned._try(open_session(locate(self.model, self.file)))
        return pinned

    def load(self) -> Any:
        files = self._files()
        checked_hash(files, self.sha256)
        return open_session(files[0])

    def parts(self) -> dict[str, Path]:
        graph, *weights = self._files()
        return {"model.onnx": graph} | {str(path.relative_to(graph.parent)): path for path in weights}

    def delivered(self, folder: Path) -> Self:
        return self.model_copy(update={"model": str(folder), "file": "model.onnx"})

    def _files(self) -> list[Path]:
        """The graph, then any files in which it keeps its weights."""
        import onnx
        from google.protobuf.message import DecodeError

        path = locate(self.model, self.file)
        try:
            tensors = onnx.load(path, format="protobuf", load_external_data=False).graph.initializer
        except (DecodeError, OSError) as error:
            raise ModelError(f"{path} cannot be read as an ONNX model: {first_line(error)}.") from error
        names = sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})
        if is_local(self.model):
            return [path, *(path.parent / name for name in names)]
        return [path, *(locate(self.model, str(PurePosixPath(self.file).parent / name)) for name in names)]

    def _try(self, session: Any) -> None:
        inputs, outputs = session.get_inputs(), [each.name for each in session.get_outputs()]
        if len(inputs) != 1:
            raise ModelError(f"'{self.model}' has inputs {[each.name for each in inputs]}; it may have only a picture.")
        if self.output not in (None, *outputs):
            raise ModelError(f"'{self.model}' has no output '{self.output}'. {nearest(str(self.output), outputs)}")
        try:
            row = self._run(session, np.full((self.size, self.size, 3), 128, np.uint8))
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise ModelError(
                f"'{self.model}' takes {inputs[0].type} of shape {inputs[0].shape} and failed on one colour picture "
                f"of {self.size} x {self.size} pixels ({first_line(error)}). Check descriptors.onnx.size."
            ) from error
        self.unit_rows(row[None])

    def _run(self, session: Any, image: NDArray[np.uint8]) -> NDArray[np.float32]:
        source = session.get_inputs()[0]
        values: NDArray[Any] = image[None, ..., ::-1] if self.channels == "bgr" else image[None]
        if source.type in _DTYPES:
            mean, std = np.array([self.mean, self.std], np.float32) * 255
            values = ((values - mean) / std).astype(_DTYPES[source.type])
        channels_last = source.shape[-1:] == [3] and source.shape[1:2] != [3]
        values = values if channels_last else values.transpose(0, 3, 1, 2)
        name = self.output or session.get_outputs()[0].name
        result = np.asarray(session.run([name], {source.name: np.ascontiguousarray(values)})[0], np.float32)
        if result.ndim == 4:
            return result[0].mean(axis=(0, 1) if channels_last else (1, 2))
        if result.ndim == 3:
            return result[0, 0] if self.tokens == "first" else result[0].mean(axis=0)
        return result.ravel()
