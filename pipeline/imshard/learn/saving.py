"""Fitted models as named numeric arrays and back, with no pickle and no scikit-learn.

One array holds an outline, as UTF-8 JSON, of how the model's parts fit together. A part is an array, a plain value,
another model, or a list or dictionary of those.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Build = Callable[[str, dict[str, Any]], Any]
"""Makes a model from the name of its kind and its parts."""


class Saveable:
    def _contents(self) -> tuple[str, dict[str, Any]]:
        """The name of its kind and its parts, as a `Build` takes them."""
        raise NotImplementedError


def to_arrays(model: Saveable, outline_name: str, *, prefix: str = "") -> dict[str, NDArray]:
    """The outline, and each numeric array under `prefix` and its dotted path within the model."""
    arrays: dict[str, NDArray] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.kind not in "biuf":
                return {"items": value.tolist(), "dtype": value.dtype.str}
            arrays[path.removesuffix(".")] = value
            return {"array": path.removesuffix(".")}
        if isinstance(value, list | tuple):
            return [outline(each, f"{path}{number}.") for number, each in enumerate(value)]
        if isinstance(value, Saveable | dict):
            kind, parts = ("dict", value) if isinstance(value, dict) else value._contents()
            return {"kind": kind, "parts": {key: outline(part, f"{path}{key}.") for key, part in parts.items()}}
        return value

    text = json.dumps(outline(model, prefix), default=np.generic.item)
    return arrays | {outline_name: np.frombuffer(text.encode(), np.uint8)}


def from_arrays(arrays: Mapping[str, NDArray], outline_name: str, build: Build) -> Any:
    """The model that gave these arrays."""

    def restore(outline: Any) -> Any:
        if isinstance(outline, list):
            return list(map(restore, outline))
        if not isinstance(outline, dict):
            return outline
        if "array" in outline:
            return np.asarray(arrays[outline["array"]])
        if "items" in outline:
            return np.array(outline["items"], outline["dtype"])
        parts = {key: restore(part) for key, part in outline["parts"].items()}
        return parts if outline["kind"] == "dict" else build(outline["kind"], parts)

    root = json.loads(np.asarray(arrays[outline_name]).tobytes())
    if "estimator" not in root:
        return restore(root)
    # Stores also hold flat outlines, in which every array but a scorer's is a part without being listed.
    parts = {name: np.asarray(arrays[name]) for name in arrays if name.split(".")[0] not in (outline_name, "scorer")}
    parts |= {name: restore(text) for name, text in root["texts"].items()}
    return build(root["estimator"], root["values"] | parts)
