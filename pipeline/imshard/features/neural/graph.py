"""Write an ONNX graph as a sequence of calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
RUNTIME = "com.microsoft"
"""The domain of ONNX Runtime's own operators."""

Operand = str | NDArray[Any] | np.generic


class Graph:
    """A graph whose input is `pixels`, (n, size, size, 3) uint8. Values are known by their names."""

    def __init__(self, size: int) -> None:
        self._input = helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["n", size, size, 3])
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Apply an operator to values and constant arrays, and return the name of its result."""
        name = f"{operator}{len(self._nodes)}"
        inputs = [self._named(operand) for operand in operands]
        self._nodes.append(helper.make_node(operator, inputs, [name], name=name, **attributes))
        return name

    def finish(self, outputs: Sequence[str]) -> bytes:
        """The serialised model, with these float32 values as its outputs."""
        results = [helper.make_tensor_value_info(name, FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "network", [self._input], results, self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self._constants.append(numpy_helper.from_array(np.asarray(operand), f"constant{len(self._constants)}"))
        return self._constants[-1].name


def quantise_weights(weights: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Integer codes, and the step of each output channel (the first axis).

    Without VNNI, x86 adds two neighbouring products in 16 bits. Codes within 64 cannot overflow that.
    """
    rows = weights.reshape(len(weights), -1)
    steps = np.maximum(np.abs(rows).max(axis=1), np.float32(1e-12)) / 64
    return np.rint(rows / steps[:, None]).astype(np.int8).reshape(weights.shape), steps
