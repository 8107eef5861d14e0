"""Write an ONNX graph as a sequence of calls."""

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

    def finish(self, output: str) -> bytes:
        """The serialised model, with this float32 value as its output."""
        result = helper.make_tensor_value_info(output, FLOAT, None)
        graph = helper.make_graph(self._nodes, "network", [self._input], [result], self._constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        self._constants.append(numpy_helper.from_array(np.asarray(operand), f"constant{len(self._constants)}"))
        return self._constants[-1].name
