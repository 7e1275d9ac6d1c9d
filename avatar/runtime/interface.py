"""The part of an `Avatar` that its measuring and encoding are built on."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import trimesh


class BodyModel(Protocol):
    """A T-posed body for each shape. `Avatar` documents the methods."""

    def sdf(self, points: ArrayLike, shape: ArrayLike) -> np.ndarray: ...

    def joints(self, shape: ArrayLike) -> np.ndarray: ...

    def mesh(self, shape: ArrayLike, *, spacing: float) -> "trimesh.Trimesh": ...

    def encode_skeletons(self, joints: ArrayLike) -> np.ndarray: ...

    def decode_skeletons(self, codes: ArrayLike) -> np.ndarray: ...
