"""What the descriptors with a file of weights share: pinning the file, and loading it once a process."""

import logging
import os
import threading
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from imshard.errors import ModelError
from imshard.features.base import Descriptor, View
from imshard.features.neural.files import checked_hash, is_local, locate, write_atomically
from imshard.features.neural.runtime import first_line, open_session
from imshard.store.locations import absolute
from imshard.system.environment import cache_folder

log = logging.getLogger(__name__)

WEIGHTS = "model.safetensors"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_loaded: dict[tuple[Descriptor, Path], Any] = {}
_loading = threading.RLock()


class Network(Descriptor):
    """A descriptor whose features are those of one file of weights, wherever that file is."""

    locations: ClassVar[tuple[str, ...]] = ("model",)
    """The fields that only say where files are, and so are no part of the features' identity."""

    model: str
    """A Hugging Face name, or a path on this machine."""
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    """The hash of the weights, which `pinned` fills in. Weights with another are refused."""

    @abstractmethod
    def load(self) -> Any:
        """Make the runnable network. Called on a pinned descriptor."""

    def loaded(self) -> Any:
        """The runnable network, which all threads of the process share."""
        key = (self, cache_folder())
        with _loading:
            if key not in _loaded:
                _loaded[key] = (self if self.sha256 else self.pinned()).load()
            return _loaded[key]

    def parts(self) -> dict[str, Path]:
        """The files that another machine needs to load this pinned network, by their names within one folder."""
        return {}

    def delivered(self, folder: Path) -> Self:
        """A copy that loads from a folder of its `parts`, with no download."""
        return self.model_copy(update={"model": str(folder)})

    def pinned_to(self, *paths: Path) -> Self:
        """A copy that names these files by their hash, and finds them from any working folder."""
        model = absolute(self.model) if is_local(self.model) else self.model
        return self.model_copy(update={"model": model, "sha256": checked_hash(paths, self.sha256)})

    def unit_rows(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Scale an unknown model's outputs to length 1, which also keeps them within the range of float16."""
        if not np.isfinite(rows).all():
            raise ModelError(f"'{self.model}' gave NaN or infinite features. Check its weights and preprocessing.")
        lengths = np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)
        return (rows / np.maximum(lengths, 1e-30)).astype(np.float32)


class BuiltNetwork(Network):
    """A known architecture, whose ONNX graph is built from the publisher's safetensors and then cached."""

    size: int
    """The side of the network's input, in pixels."""

    @abstractmethod
    def build(self, weights: Mapping[str, NDArray[np.float32]]) -> bytes:
        """An ONNX model from (n, size, size, 3) uint8 `pixels` to (n, width) float32 features."""

    @property
    def view(self) -> View:
        return View(self.size)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.loaded().run(None, {"pixels": pixels})[0]

    def pinned(self) -> Self:
        trusted = self.sha256 and not is_local(self.model)
        pinned = self if trusted else self.pinned_to(locate(self.model, WEIGHTS))
        pinned._graph()
        return pinned

    def load(self) -> Any:
        try:
            return open_session(self._graph())
        except ModelError:
            if not self._graph_path().is_file():
                raise
        log.warning("Rebuilding the damaged %s", self._graph_path())
        self._graph_path().unlink(missing_ok=True)
        return open_session(self._graph())

    def parts(self) -> dict[str, Path]:
        """The built graph is smaller than the weights, and gives every machine the same rounding."""
        self.load()  # Mends a damaged graph, which only this machine can do.
        return {self._graph_path().name: self._graph_path()}

    def _graph_path(self) -> Path:
        options = self.model_dump(exclude={"weight", *self.locations})
        words = [type(self).__name__.lower(), f"v{self.version}", *map(str, options.values())]
        name = f"{'-'.join(words)}.onnx"
        return Path(self.model, name) if os.path.isfile(Path(self.model, name)) else cache_folder() / "networks" / name

    def _graph(self) -> Path:
        path = self._graph_path()
        if not path.is_file():
            write_atomically(path, self._build_from(locate(self.model, WEIGHTS)))
        return path

    def _build_from(self, path: Path) -> bytes:
        from safetensors.numpy import load_file

        checked_hash([path], self.sha256)
        try:
            weights = {name: array.astype(np.float32) for name, array in load_file(path).items()}
            if not all(np.isfinite(array).all() for array in weights.values()):
                raise ValueError("some weights are not finite")
            graph = self.build(weights)
            open_session(graph).run(None, {"pixels": np.zeros((1, self.size, self.size, 3), np.uint8)})
        except MemoryError:
            raise
        except Exception as error:  # Safetensors, NumPy and ONNX Runtime each report a mismatch in their own way.
            reason = f"it has no tensor {error}" if isinstance(error, KeyError) else first_line(error)
            raise ModelError(
                f"{path} does not hold {type(self).__name__} weights: {reason}. "
                f"Use the {WEIGHTS} of {type(self).model_fields['model'].default}."
            ) from error
        return graph
