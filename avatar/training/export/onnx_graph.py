"""Writing ONNX nodes by hand."""

from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from avatar.skeleton import NUM_JOINTS


class Graph:
    """Collects nodes. `graph.Add(a, 1.0)` adds one and returns its output's name; Python values become constants."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._names = (f"{prefix}{index}" for index in count())

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, outputs: int | list[str] = 1, **attributes: Any) -> Any:
            names = [next(self._names) for _ in range(outputs)] if isinstance(outputs, int) else outputs
            operands = [value if isinstance(value, str) else self._constant(value) for value in inputs]
            self.nodes.append(helper.make_node(operator, operands, names, **attributes))
            return names[0] if len(names) == 1 else names

        return add

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        return self.Constant(
            value=numpy_helper.from_array(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))
        )

    def silu(self, values: str) -> str:
        return self.Mul(values, self.Sigmoid(values))

    def ramp(self, values: str, start: float, end: float) -> str:
        return self.Clip(self.Div(self.Sub(values, start), end - start), 0.0, 1.0)

    def by_part(self, values: str, columns: int) -> list[str]:
        """24 matrices from a stack of them."""
        return self.Split(self.Reshape(values, [-1, columns]), outputs=NUM_JOINTS, num_outputs=NUM_JOINTS)
