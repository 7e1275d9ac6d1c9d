"""Reading an SMPL model file without running any code in it."""

import contextlib
import io
import os
import pickle
import pickletools
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from avatar.skeleton import NUM_JOINTS, PARENTS
from avatar.support.extras import require_extra
from avatar.support.files import reading

_KEYS = ("v_template", "f", "shapedirs", "posedirs", "J_regressor", "kintree_table", "weights")
_SMPLX_VERTICES = 6788  # smplx looks up landmarks by vertex number


class _Inert:
    """Stands in for a pickled chumpy array or scipy matrix, and only keeps its attributes."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _ByColumn(_Inert):
    pass


class _Dtype(_Inert):
    def __init__(self, code: str, *_: Any) -> None:
        self.code = code

    def built(self) -> np.dtype:
        if (dtype := np.dtype(str(self.code))).kind not in "biufSU":
            raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
        return dtype.newbyteorder(self.state[1])


class _Array(_Inert):
    """Stands in for a numpy array, because numpy's own unpickling can crash the process on a damaged state."""

    def __init__(self, data: Any = b"", dtype: Any = None, shape: Any = (), order: str = "C", axes: Any = None) -> None:
        self.state, self.axes = (shape, dtype, order == "F", data), axes

    def built(self) -> np.ndarray:
        *_, shape, dtype, by_column, data = self.state
        values = np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, dtype.built())
        return values.reshape(shape, order="F" if by_column else "C").transpose(self.axes or range(len(shape)))


class _Unpickler(pickle.Unpickler):
    """Builds plain containers and stand-ins, and refuses every other callable."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.split(".")[0]
        if package == "chumpy" or (package == "scipy" and name in ("csc_matrix", "csr_matrix")):
            return _ByColumn if name == "csc_matrix" else _Inert
        if (key := (_PYTHON_2.get(package, package), name)) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which no SMPL model needs")
        return _ALLOWED[key]


_PYTHON_2 = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_ALLOWED = {
    ("numpy", "ndarray"): _Inert,  # only ever handed to _reconstruct
    ("numpy", "dtype"): _Dtype,
    ("numpy", "_reconstruct"): lambda *_: _Array(),
    ("numpy", "_frombuffer"): _Array,
    ("numpy", "scalar"): lambda dtype, data: _Array(data, dtype).built().item(),
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
    ("builtins", "set"): set,
    ("builtins", "object"): object,
    ("copyreg", "_reconstructor"): lambda kind, *_: kind(),
}


def _unpickled(data: bytes) -> Any:
    # Unpickling makes room for any length or index that a binary pickle states. Listing its steps checks the lengths.
    for step, argument, _ in pickletools.genops(data) if data.startswith(pickle.PROTO) else ():
        if step.name.endswith("PUT") and isinstance(argument, int) and argument > len(data):
            raise pickle.UnpicklingError(f"it numbers an object {argument:,}, in only {len(data):,} bytes")
    return _Unpickler(io.BytesIO(data), encoding="latin1").load()


def _array(value: Any) -> np.ndarray:
    if isinstance(value, _Array):
        return (array := value.built()).astype(array.dtype.newbyteorder("="))
    if not isinstance(value, _Inert):
        return np.asarray(value)
    if "x" in value.state:  # chumpy's name for the values
        return _array(value.state["x"])
    kind = sparse.csc_array if isinstance(value, _ByColumn) else sparse.csr_array
    parts = tuple(_array(value.state[key]) for key in ("data", "indices", "indptr"))
    matrix = kind(parts, shape=value.state.get("_shape") or value.state["shape"])
    matrix.check_format(full_check=True)
    return matrix.toarray()


def read_smpl(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of an SMPL model: an official .pkl with its chumpy objects, a plain one, or an .npz."""
    path = Path(path)
    with path.open("rb") as file, reading(path, "an SMPL model"):
        packed = path.suffix.lower() == ".npz"
        content = np.load(file, allow_pickle=False) if packed else _unpickled(file.read())
        if missing := [key for key in _KEYS if key not in content]:
            raise ValueError(f"it lacks {missing[0]!r}")
        arrays = {key: _array(content[key]) for key in _KEYS}
    tree = arrays["kintree_table"]
    if tree.shape != (2, NUM_JOINTS) or tuple(tree[0, 1:]) != PARENTS[1:]:
        raise ValueError(
            f"{path} does not have SMPL's 24 joints (its tree is {tree.shape}); SMPL-H and SMPL-X are not read"
        )
    count = len(arrays["v_template"])
    expected = {"v_template": (count, 3), "weights": (count, NUM_JOINTS), "J_regressor": (NUM_JOINTS, count)}
    expected |= {"f": (len(arrays["f"]), 3)}
    for key, shape in (
        expected | {"posedirs": (count, 3, 207), "shapedirs": (count, 3, *arrays["shapedirs"].shape[-1:])}
    ).items():
        if arrays[key].shape != shape or arrays[key].dtype.kind not in "iuf" or not np.isfinite(arrays[key]).all():
            raise ValueError(f"{path}: {key} must be finite numbers of shape {shape}; its shape is {arrays[key].shape}")
    if count < _SMPLX_VERTICES:
        raise ValueError(f"{path} has {count} vertices, and smplx needs at least {_SMPLX_VERTICES}")
    return arrays


def load_smpl(path: str | os.PathLike[str], betas: int = 10) -> Any:
    """An `smplx.SMPL` that uses the first `betas` shape directions of the model at `path`."""
    require_extra("smpl", "smplx", "torch")
    import smplx

    arrays = read_smpl(path)
    if betas > (available := arrays["shapedirs"].shape[-1]):
        raise ValueError(f"{betas} betas were given, and {path} has only {available} shape directions")
    # smplx cuts a model with under 300 directions down to 10, so the rest are filled with zeros.
    arrays["shapedirs"] = np.pad(arrays["shapedirs"][..., :betas], [(0, 0), (0, 0), (0, max(300 - betas, 0))])
    with contextlib.redirect_stdout(io.StringIO()):
        return smplx.SMPL(str(path), data_struct=smplx.utils.Struct(**arrays), num_betas=betas).requires_grad_(False)
