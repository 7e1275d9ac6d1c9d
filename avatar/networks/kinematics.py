"""The skeleton's kinematics in torch: differentiable everywhere, and in few enough operators to export."""

import torch
from torch import Tensor, nn

from avatar.skeleton import NUM_JOINTS, PARENTS


def rotation_matrices(axis_angle: Tensor) -> Tensor:
    """(..., 3) rotation vectors in radians to (..., 3, 3) matrices."""
    angle = (axis_angle.square().sum(-1, keepdim=True) + 1e-12).sqrt()
    vector = axis_angle * (torch.sin(angle / 2) / angle)
    x, y, z = vector.unbind(-1)
    w = torch.cos(angle / 2)[..., 0]
    diagonal = w * w - 0.5
    skew = torch.stack([diagonal, -w * z, w * y, w * z, diagonal, -w * x, -w * y, w * x, diagonal], dim=-1)
    return 2 * (skew.unflatten(-1, (3, 3)) + vector[..., :, None] * vector[..., None, :])


class Kinematics(nn.Module):
    """Forward kinematics by pointer jumping: four batched products instead of 23 in a row."""

    parents: Tensor
    ancestors: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("parents", torch.tensor(PARENTS).clamp(min=0), persistent=False)
        # Index 24 is an identity transform, which stands above the pelvis and above itself.
        jumps = [torch.tensor([NUM_JOINTS, *PARENTS[1:], NUM_JOINTS])]
        for _ in range(3):
            jumps.append(jumps[-1][jumps[-1]])
        self.register_buffer("ancestors", torch.stack(jumps), persistent=False)

    def forward(self, rest_joints: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
        """Positions (B, 24, 3) relative to the pelvis, and world rotations (B, 24, 3, 3)."""
        bones = rest_joints - rest_joints.index_select(1, self.parents)
        rotations = rotation_matrices(nn.functional.pad(pose, (0, 0, 0, 1)))
        positions = nn.functional.pad(bones, (0, 0, 0, 1))[..., None]
        for ancestors in self.ancestors:
            above = rotations.index_select(1, ancestors)
            rotations, positions = above @ rotations, positions.index_select(1, ancestors) + above @ positions
        return positions[:, :-1, :, 0], rotations[:, :-1]
