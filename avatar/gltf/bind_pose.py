"""The pose in which a character's meshes were bound to its bones, which need not be the one it was saved in."""

import numpy as np
from scipy.linalg import polar

from avatar.gltf.scene import Piece, Scene

_SAME_TURN = 0.03  # between the entries of two rotation matrices


def bind_pose(scene: Scene) -> np.ndarray:
    """`scene.world` in the bind pose. Each skin tells of some bones, in a frame of its own."""
    by_skin: dict[int, list[Piece]] = {}
    for piece in scene.pieces:
        if piece.skin is not None:
            by_skin.setdefault(piece.skin, []).append(piece)
    order = list(scene.parents)
    skins = [_inverse_binds(scene, pieces) for pieces in by_skin.values()]
    skins.sort(key=lambda skin: (order.index(next(iter(skin))), -len(skin)))  # the trunk's first
    saved = scene.world({})
    # In the bind pose, every bone of a skin puts the mesh in the same place.
    turns = [np.array([polar((saved[bone] @ bind)[:3, :3])[0] for bone, bind in skin.items()]) for skin in skins]
    if all(np.ptp(each, axis=0).max() < _SAME_TURN for each in turns):
        return saved
    # Meshes are modelled along the axes, so the turn that the saved pose gave the first is undone.
    upright = np.eye(4)
    upright[:3, :3] = turns[0][0].T * np.linalg.det(turns[0][0])
    fixed = {-1: upright}
    while skins:
        # A skin hangs from a bone that is placed already, or failing that from its topmost.
        skin = skins.pop(np.argmin([fixed.keys().isdisjoint(skin) for skin in skins]))
        anchor = min(skin, key=lambda bone: bone not in fixed)
        placement = scene.world(fixed)[anchor] @ skin[anchor]
        fixed = {bone: placement @ np.linalg.inv(bind) for bone, bind in skin.items()} | fixed
    return scene.world(fixed)


def _inverse_binds(scene: Scene, pieces: list[Piece]) -> dict[int, np.ndarray]:
    """The matrices of the skin of `pieces` that can be trusted, by node and parents first.

    Exporters write anything for a bone that moves no vertex. Its matrix is believed if it puts the bone where the node
    tree does, relative to its parent or its child: posing turns bones, but leaves those offsets as they are.
    """
    bones, matrices = pieces[0].bones, pieces[0].inverse_binds
    invertible = np.linalg.matrix_rank(matrices[:, :3, :3]) == 3
    binds = dict(zip(bones[invertible].tolist(), matrices[invertible], strict=True))
    trusted = {bone for piece in pieces for bone in bones[invertible & piece.moving].tolist()}
    if not trusted:
        raise ValueError(f"the inverse bind matrices of skin {pieces[0].skin} are singular")
    for bone, bind in binds.items():
        if (parent := scene.parents[bone]) in binds:
            bound, saved = (binds[parent] @ np.linalg.inv(bind))[:3, 3], scene.local[bone, :3, 3]
            if np.linalg.norm(bound - saved) < 0.01 * np.linalg.norm(saved):
                trusted |= {bone, parent}
    return {node: binds[node] for node in scene.parents if node in trusted}
