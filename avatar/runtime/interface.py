"""The part of an `Avatar` that its template, measuring and encoding are built on."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import trimesh


class BodyModel(Protocol):
    """A body for each shape. `Avatar` documents the methods."""

    sha256: str

    def __hash__(self) -> int: ...

    def sdf(self, points: ArrayLike, shape: ArrayLike, pose: ArrayLike | None = None) -> np.ndarray: ...

    def gradient(self, points: ArrayLike, shape: ArrayLike, pose: ArrayLike | None = None) -> np.ndarray: ...

    def joints(self, shape: ArrayLike) -> np.ndarray: ...

    def mesh(self, shape: ArrayLike, *, spacing: float) -> "trimesh.Trimesh": ...

    def encode_skeletons(self, joints: ArrayLike) -> np.ndarray: ...

    def decode_skeletons(self, codes: ArrayLike) -> np.ndarray: ...
