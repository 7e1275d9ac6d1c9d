"""Skinning weights for shoulders that keep their form when the arm alone is turned.

Anny's weights were painted for a rig whose shoulder blade rises with the arm. Most motions leave the collar still, and
so does the simulated body. Here the arm's share of each vertex near the shoulder is optimised, with a small change to
its place in the T-pose, so that the skin bends and stretches as little as it can from Anny's own A-pose.
"""

import numpy as np
import torch
import trimesh
from torch import Tensor
from torch.nn.functional import normalize

from avatar.skeleton import JOINT_INDEX, NUM_JOINTS, axis_angle_to_matrix

_COLLAR, _ARM = JOINT_INDEX["left_collar"], JOINT_INDEX["left_shoulder"]
_A_POSE, _HANGING = (0, 0, -0.85), (0, 0, -1.4)
#: The left arm level, raised, overhead from the side and from the front, ahead, half lowered ahead, and behind.
_TURNS = (
    (0, 0, 0),
    (0, -0.2, 0.7),
    (0, -0.2, 1.3),
    (-1.2, -1.3, 1.0),
    (0, -1.3, 0),
    (0.3, -0.9, -0.8),
    (0.6, 0.5, -1.2),
)
_FREE, _SEEN = 0.2, 0.25  # metres from the shoulder joint within which vertices change, and count
_BUST, _BICEPS = 0.1, 0.1  # metres below and beside it, beyond which a tailor measures
_COSTS = {
    "bending": 1.0,
    "stretching": 0.15,
    "shading": 1.0,
    "volume": 3.0,
    "hanging": 300.0,
    "field": 450.0,
    "girths": 20000.0,
}
_STEPS = 200


def tune_shoulders(
    average: np.ndarray, joints: np.ndarray, faces: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """New vertices (V, 3) and weights (V, 24) for the T-posed `average` body. Only its left side is changed."""
    reach = np.linalg.norm(average - joints[_ARM], axis=1)
    used, faces = np.unique(faces[(reach < _SEEN)[faces].all(axis=1)], return_inverse=True)
    patch = trimesh.Trimesh(average[used], faces, process=False)
    rest = _tensor(average[used] - joints[_ARM])
    painted = weights[used][:, _ARM::2].sum(axis=1)  # the arm and what hangs from it
    beside = (average[used, 0] / 0.05 - 1).clip(0, 1) * (1 - weights[used, JOINT_INDEX["head"]]) ** 4
    free = _tensor(((_FREE - reach[used]) / 0.04).clip(0, 1) * beside)[:, None]
    start = _tensor(painted)[:, None]
    shell, turns = _Shell(patch), _tensor(axis_angle_to_matrix([_HANGING, _A_POSE, *_TURNS]))
    relaxed, hanging = (_skinned(rest, start, _tensor(axis_angle_to_matrix(each))) for each in (_A_POSE, _HANGING))
    angles, lengths, volume = shell.angles(relaxed), shell.lengths(relaxed), shell.volume(relaxed)
    outwards = shell.vertex_normals(rest)
    taped = ((start < 0.5) & (relaxed[:, 1:2] < -_BUST) | (rest[:, :1] > _BICEPS)) * shell.vertex_normals(relaxed)

    change, offsets = torch.zeros_like(start, requires_grad=True), torch.zeros(len(used), 3, requires_grad=True)
    optimiser = torch.optim.Adam([{"params": [change], "lr": 0.01}, {"params": [offsets], "lr": 0.0005}])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for _ in range(_STEPS):
        share, moves = (start + free * shell.blurred(change)).clamp(0, 1), free * shell.blurred(offsets)
        posed = _skinned(rest + moves, share, turns)
        shading = normalize(_skinned(shell.vertex_normals(rest + moves), share, turns), dim=-1)
        terms = {
            "bending": (shell.angles(posed) - angles).square().mean(),
            "stretching": (shell.lengths(posed) / lengths).log().square().mean(),
            "shading": (shading - shell.vertex_normals(posed)).square().sum(-1).mean(),
            "volume": (shell.volume(posed) / volume - 1).square().mean(),
            "hanging": (posed[0] - hanging).square().sum(-1).mean(),
            "field": (moves * outwards).sum(-1).square().mean(),
            "girths": ((posed[1] - relaxed) * taped).sum(-1).square().mean(),
        }
        optimiser.zero_grad()
        torch.stack([_COSTS[name] * value for name, value in terms.items()]).sum().backward()
        optimiser.step()
        schedule.step()

    weights, moved = weights.copy(), average.copy()
    moved[used], wanted = average[used] + moves.detach().numpy(), share.detach().numpy()
    on_arm = np.isin(np.arange(NUM_JOINTS), range(_ARM, NUM_JOINTS, 2))
    arm, trunk = (
        weights[used] * side + 1e-6 * np.eye(NUM_JOINTS)[joint] for side, joint in ((on_arm, _ARM), (~on_arm, _COLLAR))
    )
    weights[used] = wanted * arm / arm.sum(1, keepdims=True) + (1 - wanted) * trunk / trunk.sum(1, keepdims=True)
    return moved, weights


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def _skinned(points: Tensor, share: Tensor, turns: Tensor) -> Tensor:
    """`points` (V, 3) from the shoulder joint, when the arm has this `share` (V, 1) of each and `turns`."""
    return points + share * (points @ turns.mT - points)


class _Shell:
    """The geometry of one patch of triangles, for any vertices (..., V, 3)."""

    def __init__(self, patch: trimesh.Trimesh) -> None:
        self._faces, self._pairs, self._edges = (
            torch.tensor(rows.T.copy()) for rows in (patch.faces, patch.face_adjacency, patch.face_adjacency_edges)
        )
        links = _tensor((patch.faces_sparse.astype(float) @ patch.faces_sparse.T).toarray())
        self._blur = links / links.sum(dim=1, keepdim=True)

    def blurred(self, values: Tensor) -> Tensor:
        return self._blur @ values

    def _crosses(self, vertices: Tensor) -> Tensor:
        first, second, third = (vertices.index_select(-2, corner) for corner in self._faces)
        return torch.linalg.cross(second - first, third - first)

    def _sides(self, vertices: Tensor) -> Tensor:
        return vertices.index_select(-2, self._edges[1]) - vertices.index_select(-2, self._edges[0])

    def lengths(self, vertices: Tensor) -> Tensor:
        return self._sides(vertices).norm(dim=-1)

    def angles(self, vertices: Tensor) -> Tensor:
        """The signed angle between the triangles at each inner edge."""
        first, second = (self._crosses(vertices).index_select(-2, side) for side in self._pairs)
        sine = (torch.linalg.cross(first, second) * normalize(self._sides(vertices), dim=-1)).sum(-1)
        return torch.atan2(1e8 * sine, 1e8 * (first * second).sum(-1))

    def vertex_normals(self, vertices: Tensor) -> Tensor:
        crosses, sums = self._crosses(vertices), torch.zeros_like(vertices)
        for corner in self._faces:
            sums = sums.index_add(-2, corner, crosses)
        return normalize(sums, dim=-1)

    def volume(self, vertices: Tensor) -> Tensor:
        """Of the cone from the shoulder joint to the patch, which does not depend on how the arm's cut end turns."""
        return (self._crosses(vertices) * vertices.index_select(-2, self._faces[0])).sum((-1, -2)) / 6
