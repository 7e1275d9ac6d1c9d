"""Everything that a glTF file shows, as one mesh."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from avatar.gltf.scene import Piece, Scene
from avatar.support.glb import read_glb, validating


def read_surface(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (V, 3) and faces (F, 3) of a GLB file, in the pose that it was saved in. A cloud has no faces."""
    with validating(), np.errstate(all="ignore"):  # a scan's vertices need not be finite
        scene = Scene(read_glb(path))
        if not scene.pieces:
            raise ValueError("its scene shows no triangles or points")
        return joined(scene.pieces, scene.world({}))


def joined(pieces: Sequence[Piece], world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices (V, 3) and faces (F, 3) of all `pieces`, given every node's `world` matrix (N, 4, 4)."""
    starts = np.cumsum([0, *(len(piece.primitive.vertices) for piece in pieces[:-1])])
    faces = [piece.primitive.faces + start for piece, start in zip(pieces, starts, strict=True)]
    return np.vstack([piece.vertices(world) for piece in pieces]), np.vstack(faces)
