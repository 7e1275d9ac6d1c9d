"""Endless batches of posed bodies and points around them, made on the training device with no host round trip."""

from typing import NamedTuple

import numpy as np
import torch
import trimesh
from torch import Tensor, nn
from torch.nn.functional import normalize

from avatar.networks.kinematics import Kinematics, rotation_matrices
from avatar.skeleton import NUM_JOINTS, mirror_pose
from avatar.training.bodies.meshes import BodySpace
from avatar.training.distances.exact import neighbourly_order

#: Each part's share of the surface samples, in percent (LatentHuman's supplement, table A).
PART_SHARES = (*[2.5] * 7, 5, 5, 2.5, 5, 5, 5, 2.5, 2.5, 10, *[2.5] * 4, *[7.5] * 4)
#: The trunk, legs and arms, which augmentation takes from different frames.
_LIMBS = (0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 3, 4, 0, 3, 4, 3, 4, 3, 4, 3, 4)


class Posed(NamedTuple):
    rest_joints: Tensor  # (B, 24, 3)
    surface: Tensor  # (B, 64)
    pose: Tensor  # (B, 24, 3)
    vertices: Tensor  # (B, V, 3)
    joints: Tensor  # (B, 24, 3)
    rotations: Tensor  # (B, 24, 3, 3)


class SurfaceSamples(NamedTuple):
    points: Tensor  # (B, N, 3)
    normals: Tensor  # (B, N, 3)
    weights: Tensor  # (24, B, N): the skinning weights of each point's two strongest bones, summing to 1


class Sampler(nn.Module):
    """Draws from a space of bodies and from `poses` (T, 24, 3), both augmented."""

    template: Tensor
    basis: Tensor
    skeleton_axes: Tensor
    joints: Tensor
    codes: Tensor
    faces: Tensor
    weights: Tensor
    correctives: Tensor
    poses: Tensor
    limbs: Tensor
    face_weights: Tensor
    cumulative_shares: Tensor
    part_vertices: Tensor

    def __init__(self, space: BodySpace, poses: np.ndarray) -> None:
        super().__init__()
        self.kinematics = Kinematics()
        faces = space.faces[neighbourly_order(space.template[space.faces].mean(axis=1))]
        face_weights = space.weights[faces].mean(axis=1)
        labels = face_weights.argmax(axis=1)
        face_weights *= face_weights >= np.sort(face_weights)[:, -2:-1]
        areas = trimesh.triangles.area(space.template[faces])
        shares = areas * np.array(PART_SHARES)[labels] / np.bincount(labels, areas)[labels]
        rng = np.random.default_rng(0)
        arrays = vars(space) | {
            "faces": faces,
            "poses": np.concatenate([poses, mirror_pose(poses)]),
            "limbs": np.array(_LIMBS),
            "face_weights": (face_weights / face_weights.sum(axis=1, keepdims=True)).T,
            "cumulative_shares": shares.cumsum() / shares.sum(),
            "part_vertices": np.array([rng.choice(_owned(space, part), 128) for part in range(NUM_JOINTS)]),
        }
        for name, array in arrays.items():
            dtype = torch.float32 if array.dtype.kind == "f" else torch.int64
            self.register_buffer(name, torch.tensor(array, dtype=dtype).contiguous())

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.template.device)

    def _rows(self, table: Tensor, *shape: int) -> Tensor:
        return torch.randint(len(table), shape, device=table.device)

    def draw_shapes(self, count: int) -> tuple[Tensor, Tensor]:
        """Rest joints and surface codes: training bodies, shifted towards others, some with another's surface."""
        own, first, second, other = self._rows(self.joints, 4, count)
        joints = self.joints[own] + 0.4 * self._uniform(count, 1, 1) * (self.joints[first] - self.joints[second])
        codes = self.codes[own.where(self._uniform(count) < 0.75, other)]
        codes = codes * (1.4 * self._uniform(count, 1)).sqrt().clamp(max=1)
        return joints, codes + 0.7 * self._uniform(count, 1) * torch.randn_like(codes)

    def mixed_poses(self, count: int) -> Tensor:
        """Captured poses, some with limbs from different frames, and some eased towards the T-pose."""
        frames = self._rows(self.poses, count, 5)
        frames = frames.where(self._uniform(count, 1) < 0.3, frames[:, :1])[:, self.limbs]
        pose = self.poses.gather(0, frames[..., None].expand(-1, -1, 3))
        return pose * (8 * self._uniform(count, 1, 1) - 0.3).clamp(0, 1)

    def draw_poses(self, count: int) -> Tensor:
        """Mixed poses with noise: up to 0.25 radians on every axis of every joint, and more on a few."""
        pose = self.mixed_poses(count)
        spread = 0.25 * self._uniform(count, 1, 1).square() + 0.4 * (self._uniform(count, NUM_JOINTS, 1) < 0.04)
        return pose + spread * torch.randn_like(pose)

    def draw(self, count: int) -> Posed:
        return self.pose(*self.draw_shapes(count), self.draw_poses(count))

    def pose(self, rest_joints: Tensor, surface: Tensor, pose: Tensor) -> Posed:
        """Skin the bodies with these joints and surface codes."""
        skeleton = (rest_joints - self.joints.mean(dim=0)).flatten(1) @ self.skeleton_axes
        vertices = self.template + torch.tensordot(torch.cat([skeleton, surface], dim=1), self.basis, 1)
        if self.correctives.numel():
            bends = rotation_matrices(pose[:, 1:]) - torch.eye(3, device=pose.device)
            vertices = vertices + torch.tensordot(bends.flatten(1), self.correctives, 1)
        joints, rotations = self.kinematics(rest_joints, pose)
        transforms = torch.cat([rotations.mT, joints[:, :, None] - rest_joints[:, :, None] @ rotations.mT], dim=2)
        x, y, z, shift = (self.weights @ transforms.flatten(2)).split(3, dim=2)
        vertices = shift.addcmul(x, vertices[..., :1]).addcmul(y, vertices[..., 1:2]).addcmul(z, vertices[..., 2:])
        return Posed(rest_joints, surface, pose, vertices, joints, rotations)

    def triangles(self, bodies: Posed, faces: Tensor) -> tuple[Tensor, Tensor]:
        """Corners (B, N, 3, 3) and unit normals (B, N, 3) of `faces` (B, N)."""
        corners = bodies.vertices.gather(1, self.faces[faces].flatten(1)[..., None].expand(-1, -1, 3))
        corners = corners.unflatten(1, (-1, 3))
        a, b, c = corners.unbind(2)
        return corners, normalize(torch.linalg.cross(b - a, c - a), dim=2, eps=1e-20)

    def on_surface(self, bodies: Posed, count: int) -> SurfaceSamples:
        """`count` points on each body, stratified so that every part gets its share."""
        batch = len(bodies.pose)
        strata = (torch.arange(count, device=self.faces.device) + self._uniform(batch, count)) / count
        faces = torch.searchsorted(self.cumulative_shares, strata).clamp(max=len(self.faces) - 1)
        corners, normals = self.triangles(bodies, faces)
        shares = -(self._uniform(batch, count, 3, 1) + 1e-12).log()
        points = (corners * shares).sum(dim=2) / shares.sum(dim=2)
        return SurfaceSamples(points, normals, self.face_weights[:, faces])

    def in_boxes(self, bodies: Posed, count: int, enlargement: Tensor | float = 2.0) -> Tensor:
        """(B, 24 * count, 3) points, uniform in each part's enlarged bounding box in its own frame."""
        local = (bodies.vertices[:, self.part_vertices] - bodies.joints[:, :, None]) @ bodies.rotations
        low, high = local.aminmax(dim=2, keepdim=True)
        spread = (self._uniform(len(local), NUM_JOINTS, count, 3) - 0.5) * enlargement
        points = ((low + high) / 2 + spread * (high - low)) @ bodies.rotations.mT + bodies.joints[:, :, None]
        return points.flatten(1, 2)

    def far_away(self, bodies: Posed, count: int) -> Tensor:
        """(B, count, 3) points up to 1.2 m from the body, mostly within 30 cm."""
        origins = self.on_surface(bodies, count).points
        lengths = 0.05 * (3.2 * self._uniform(len(origins), count, 1)).exp()
        return origins + lengths * normalize(torch.randn_like(origins), dim=2)


def _owned(space: BodySpace, part: int) -> np.ndarray:
    """The vertices on which `part` has the highest skinning weight."""
    return np.flatnonzero(space.weights.argmax(axis=1) == part)
