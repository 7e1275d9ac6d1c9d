"""Checking the arrays that users hand to the avatar."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from avatar.support.files import reading

#: Far beyond any real coordinate, code or angle, and far below where squaring one overflows float32.
LIMIT = 1e9


def checked(name: str, values: ArrayLike | None, *shape: int | str) -> np.ndarray:
    """`values` as a finite float array of `shape`, in which a string stands for any size. None gives zeros."""
    if values is None and all(isinstance(size, int) for size in shape):
        return np.zeros(tuple(map(int, shape)), np.float32)
    expected = str(shape).replace("'", "")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must have shape {expected}, but its rows differ in length") from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be an array of numbers with shape {expected}, not {array.dtype} values")
    if array.ndim != len(shape) or any(
        n != size for n, size in zip(array.shape, shape, strict=True) if isinstance(size, int)
    ):
        raise ValueError(f"{name} must have shape {expected}, not {array.shape}")
    array = array if array.dtype == np.float32 else array.astype(float, copy=False)
    if array.size and not -LIMIT <= array.min() <= array.max() <= LIMIT:
        bad = np.argwhere(~(np.abs(array) <= LIMIT))
        raise ValueError(
            f"{name} must be finite, with no NaN and no magnitude over {LIMIT:g}, but {len(bad)} of its values "
            f"are not; the first is {array[tuple(bad[0])]} at {bad[0].tolist()}"
        )
    return array


def read_array(path: Path, *shape: int) -> np.ndarray:
    """The finite numbers in a .npy file, which must have `shape` if one is given."""
    with path.open("rb") as file, reading(path, "a .npy file of numbers"):
        array = np.lib.format.read_array(file, allow_pickle=False)
    return checked(str(path), array, *(shape or array.shape))
