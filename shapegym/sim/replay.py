"""A pure function of a few small arrays, traced once and replayed with the same results, bit for bit.

For one simulation, numpy spends its time on making arrays and not on arithmetic. A replay keeps its arrays and their
views, and does arithmetic on single numbers in plain Python, which rounds the same way. As under JAX, the function
may not branch on values or write to arrays, and everything that is not one of its inputs is taken as a constant.
"""

from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# Python for an operation on single numbers, by the type of its result. Sums of products and powers stay with numpy,
# whose rounding of them depends on the processor. Unlike numpy, these raise on dividing by 0 or a root below 0.
_FORMULAS: dict[tuple[Callable, str], str] = {
    (np.add, "d"): "{} + {}",
    (np.subtract, "d"): "{} - {}",
    (np.multiply, "d"): "{} * {}",
    (np.divide, "d"): "{} / {}",
    (np.negative, "d"): "-{}",
    (np.absolute, "d"): "abs({})",
    (np.square, "d"): "{0} * {0}",
    (np.sqrt, "d"): "sqrt({})",
    (np.minimum, "d"): "{0} if {0} < {1} or {0} != {0} else {1}",
    (np.maximum, "d"): "{0} if {0} > {1} or {0} != {0} else {1}",
    (np.where, "d"): "{1} if {0} else {2}",
    (np.astype, "d"): "float({})",
    (np.less, "?"): "{} < {}",
    (np.less_equal, "?"): "{} <= {}",
    (np.greater, "?"): "{} > {}",
    (np.greater_equal, "?"): "{} >= {}",
    (np.bitwise_and, "?"): "{} and {}",
    (np.bitwise_or, "?"): "{} or {}",
    (np.invert, "?"): "not {}",
}


def replayed(function: Callable[..., Any], **inputs: Any) -> Callable[[], Any]:
    """Does what `function(**inputs)` would for the present contents of those arrays, which may be in named tuples.

    `function` gives an array, or a tuple of arrays and Nones. The replay gives new arrays each time.
    """
    trace = _Trace()
    results = function(**{name: trace.wrap(value) for name, value in inputs.items()})
    copies = trace.copies(results)
    exec("\n    ".join(["def replay():", *trace.lines, f"return {copies}"]), trace.names)
    return trace.names.pop("replay")


def _constant(value: Any, dtype: np.dtype, shape: tuple[int, ...] | None) -> np.ndarray:
    array = np.asarray(value, dtype)
    return np.broadcast_to(array, shape) if shape and array.ndim else array


class _Trace:
    """The lines of the replay and the objects that they name. It is also the traced arrays' `xp`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[str, Any] = {"sqrt": sqrt}

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def wrap(self, value: Any) -> Any:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(*map(self.wrap, value))
        return _Traced(self, value) if isinstance(value, np.ndarray) else value

    def name(self, value: Any) -> str:
        self.names[name := f"g{len(self.names)}"] = value
        return name

    def array(self, operand: Any) -> str:
        """Code for an argument of numpy's."""
        if not isinstance(operand, _Traced):
            return self.name(operand)
        if operand.variable:
            self.lines.append(f"{self._cell(operand.value)} = {operand.variable}")
        return self.name(operand.value)

    def copies(self, results: Any) -> str:
        if isinstance(results, tuple):
            return f"({', '.join(map(self.copies, results))},)"
        return "None" if results is None else f"{self.array(results)}.copy()"

    def _cell(self, array: np.ndarray) -> str:
        return f"{self.name(array.reshape(1).data)}[0]"

    def _number(self, operand: Any) -> str:
        if isinstance(operand, _Traced):
            return operand.variable or self._cell(operand.value)
        return self.name(np.asarray(operand).item())

    def call(self, function: Callable, operands: Sequence[Any], options: Mapping[str, Any]) -> "_Traced":
        values = [each.value if isinstance(each, _Traced) else each for each in operands]
        result = function(*values, **options)
        if np.may_share_memory(result, values[0]):  # a view, which stays current by itself
            return _Traced(self, result, operands[0].variable)
        if function is np.power and np.array_equal(values[1], 2):
            function, operands = np.square, operands[:1]
        doubles = all(each.dtype.char in "d?" for each in operands if isinstance(each, _Traced))
        if result.size == 1 and doubles and (formula := _FORMULAS.get((function, result.dtype.char))):
            variable = f"v{len(self.lines)}"
            self.lines.append(f"{variable} = {formula.format(*map(self._number, operands))}")
            return _Traced(self, result, variable)
        if isinstance(function, np.ufunc):  # constants are cast and broadcast now, and not at each replay
            common, shape = np.result_type(*values), None if function.signature else result.shape
            operands = [each if isinstance(each, _Traced) else _constant(each, common, shape) for each in operands]
        arguments = [*map(self.array, operands), *(f"{key}={self.name(value)}" for key, value in options.items())]
        called, out = f"{self.name(function)}({', '.join(arguments)}", self.name(result)
        self.lines.append(f"{called}, out={out})" if isinstance(function, np.ufunc) else f"{out}[...] = {called})")
        return _Traced(self, result)

    def concatenate(self, parts: Sequence["_Traced"], axis: int = 0, dtype: Any = None) -> "_Traced":
        result = np.concatenate([part.value for part in parts], axis, dtype=dtype)
        ends = np.cumsum([part.shape[axis] for part in parts])
        for part, place in zip(parts, np.split(result, ends[:-1], axis), strict=True):
            if part.variable:
                self.lines.append(f"{self._cell(place)} = {part.variable}")
            else:
                self.lines.append(f"{self.name(place)}[...] = {self.array(part)}")
        return _Traced(self, result)

    concat = concatenate

    def take(self, array: "_Traced", indices: np.ndarray, axis: int) -> "_Traced":
        return self.call(np.ndarray.take, (array, indices, axis), {})  # the function is twice as slow

    def asarray(self, values: Any, dtype: Any = None) -> Any:
        """Of constants, or of a list of traced arrays."""
        if isinstance(values, list) and isinstance(values[0], _Traced):
            return self.concatenate([each[None] for each in values], dtype=dtype)
        return np.asarray(values, dtype)


class _Traced(NDArrayOperatorsMixin):
    """Stands for the array `value`. If it is a single number, the replay may hold that in a `variable` instead."""

    def __init__(self, trace: _Trace, value: np.ndarray, variable: str | None = None) -> None:
        self._trace, self.value, self.variable = trace, value, variable
        self.shape, self.ndim, self.dtype = value.shape, value.ndim, value.dtype

    def __array_namespace__(self) -> _Trace:
        return self._trace

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **options: Any) -> "_Traced":
        return self._trace.call(function, operands, {}) if method == "__call__" and not options else self._refuse()

    def __array_function__(self, function: Callable, _: Any, operands: tuple, options: dict[str, Any]) -> Any:
        if function in (np.shape, np.ndim):
            return function(self.value)
        return self._trace.call(function, operands, options)

    def __getitem__(self, index: Any) -> "_Traced":
        return self._trace.call(np.ndarray.__getitem__, (self, index), {})

    def __len__(self) -> int:
        return len(self.value)

    @property
    def T(self) -> "_Traced":
        return self._trace.call(np.transpose, (self,), {})

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A traced function cannot branch on an array's values, write to it or convert it")

    __array__ = __bool__ = _refuse
