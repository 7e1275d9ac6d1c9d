"""Differentiable losses that are zero unless the body is inside its surroundings, or inside itself.

Two solids overlap exactly if their signed distances add up to less than zero somewhere, and between two surfaces that
face each other the sum is the gap. So probes need only be near the skin, not on it, and the field's spheres give them.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from avatar.networks.field import REACH, ROUNDING, SPHERES, Conditioned, sphere_distances
from avatar.networks.model import TorchAvatar
from avatar.skeleton import JOINT_NAMES, NUM_JOINTS

_DIRECTIONS = 24  # probes on each sphere
_PROBES = SPHERES * _DIRECTIONS  # on each part
_BURIED = 0.006  # how deep inside other spheres a probe stops counting as skin
_JOINED = 0.2  # skin this far from a part in the T-pose can hit it, and skin half as far is joined to it
_THINNEST = 0.008  # the least radius on which probes lie; the spheres in fingers have next to none
_SLACK = 0.01  # how far outside its spheres a part is believed to reach
_MAX_MARGIN = 0.05
#: 1 for the parts of the left leg, and -1 for the right.
_LEGS = [name.endswith(("hip", "knee", "ankle", "foot")) * (1 if "left" in name else -1) for name in JOINT_NAMES]


def scene_collision(
    module: TorchAvatar,
    scene: Tensor | Callable[[Tensor], Tensor],
    shape: Tensor,
    pose: Tensor,
    translation: Tensor | None = None,
    *,
    margin: float = 0.0,
) -> Tensor:
    """How far the body, grown by `margin` metres, is inside `scene`: a scalar, or (B,) for a batch of bodies.

    If `scene` is points (N, 3) or (B, N, 3), this is the sum of their depths in the body, in metres. If it is a signed
    distance function from (..., 3) to (...), it is each patch of skin's area times its depth, in cubic metres.
    """
    _check_margin(margin)
    body = module.condition(shape, pose)
    origin = (torch.zeros_like(body.joints[:, 0]) if translation is None else translation).reshape(-1, 1, 3)
    if callable(scene):
        points, rest = _probes(module, body, pose), _Rest(module, shape)
        outside = scene(points + origin)
        rows = rest.exposed(_rows(outside < margin + REACH[1]))
        gaps = outside.gather(1, rows) + module.sdf(body, _take(points, rows))[0]
        return (rest.measure(rows)[0] * (margin - gaps).relu()).sum(dim=1).reshape(shape.shape[:-1])
    if scene.ndim < 2 or scene.shape[:-2] not in ((), shape.shape[:-1]) or scene.shape[-1] != 3:
        raise ValueError(f"scene must be a function, or points (N, 3) or (B, N, 3), not {tuple(scene.shape)}")
    if not scene.isfinite().all():
        raise ValueError("the scene's points must be finite")
    points = (scene - origin).expand(len(body.joints), -1, -1)
    with torch.no_grad():  # a room has millions of points, and few are in the body
        centres, reach = _centres(body), body.radii + margin + REACH[1]
        low, high = (centres - reach).amin(dim=(0, 2)), (centres + reach).amax(dim=(0, 2))
        boxed = _rows(((points > low[:, None]) & (points < high[:, None])).all(dim=2))
        inside = [module.sdf(body, _take(points, rows))[0] < margin for rows in boxed.split(4096, dim=1)]
    depths = margin - module.sdf(body, _take(points, boxed.gather(1, _rows(torch.cat(inside, dim=1)))))[0]
    return depths.relu().sum(dim=1).reshape(shape.shape[:-1])


def self_intersection(module: TorchAvatar, shape: Tensor, pose: Tensor, *, margin: float = 0.0) -> Tensor:
    """The skin's area times its depth in other parts, in cubic metres: a scalar, or (B,) for a batch of bodies.

    Parts nearer than `margin` metres count as touching. Skin is free to fold where two parts join.
    """
    _check_margin(margin)
    body = module.condition(shape, pose)
    points, rest = _probes(module, body, pose), _Rest(module, shape)
    legs = torch.tensor(_LEGS, device=pose.device)
    opposite = legs[:, None] * legs < 0  # the legs are close in the T-pose, and yet not joined

    def weights(rows: Tensor) -> Tensor:
        """(24, B, M) the area with which each probe counts against each part."""
        areas, apart = rest.measure(rows)
        apart = apart / torch.where(opposite[:, rows // _PROBES], _JOINED / 10, _JOINED)
        return areas * (2 * apart - 1).clamp(0, 1)

    with torch.no_grad():
        rows = rest.exposed(_rows(torch.ones_like(points[..., 0])))
        close = sphere_distances(body, _take(points, rows)).amin(dim=2) < margin + REACH[1]
        rows = rows.gather(1, _rows((close & (weights(rows) > 0)).any(dim=0)))
    points = _take(points, rows)
    distances = module.sdf.part_distances(body, points).maximum(sphere_distances(body, points).amin(dim=2) - _SLACK)
    gaps = distances + distances.gather(0, rows[None] // _PROBES)
    return (weights(rows) * (margin - gaps).relu()).amax(dim=0).sum(dim=1).reshape(shape.shape[:-1])


class _Rest:
    """The probes in the T-pose, where it is plain which are on the skin and which parts they are joined to."""

    def __init__(self, module: TorchAvatar, shape: Tensor) -> None:
        pose = shape.new_zeros(*shape.shape[:-1], NUM_JOINTS, 3)
        self.body = module.condition(shape, pose)
        self.points = _probes(module, self.body, pose)

    def measure(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The area (B, M) of skin that each of these probes stands for, and its distance (24, B, M) to each part."""
        spheres = sphere_distances(self.body, _take(self.points, rows))
        distances = spheres.amin(dim=2)
        sharing = (1 - spheres / _BURIED).relu().sum(dim=(0, 2)).clamp(min=1)  # the spheres that have skin there
        radii = _radii(self.body).transpose(0, 1).flatten(1).gather(1, rows // _DIRECTIONS)
        exposure = (1 + distances.amin(dim=0) / _BURIED).clamp(0, 1)
        return 4 * math.pi / _DIRECTIONS * radii.square() * exposure / sharing, distances

    @torch.no_grad()
    def exposed(self, rows: Tensor) -> Tensor:
        return rows.gather(1, _rows(self.measure(rows)[0] > 0))


def _probes(module: TorchAvatar, body: Conditioned, pose: Tensor) -> Tensor:
    """(B, 24 * _PROBES, 3) points spread over each sphere, which turn with its part, relative to the pelvis."""
    steps = torch.arange(_PROBES, device=pose.device)
    heights, angles = 1 - (2 * (steps % _DIRECTIONS) + 1) / _DIRECTIONS, steps * math.pi * (3 - math.sqrt(5))
    rings = (1 - heights.square()).sqrt()
    spiral = torch.stack([rings * angles.cos(), heights, rings * angles.sin()], dim=1).to(pose.dtype)
    rotations = module.sdf.kinematics(body.joints, pose.reshape(-1, NUM_JOINTS, 3))[1].transpose(0, 1)
    offsets = _radii(body)[..., None] * (spiral @ rotations.mT).unflatten(2, (SPHERES, _DIRECTIONS))
    return (_centres(body)[:, :, :, None] + offsets).transpose(0, 1).flatten(1, 3)


def _centres(body: Conditioned) -> Tensor:
    return body.spheres[..., :3] / -2


def _radii(body: Conditioned) -> Tensor:
    return (body.radii.relu().square() - ROUNDING**2).clamp(min=_THINNEST**2).sqrt()


def _rows(wanted: Tensor) -> Tensor:
    """(B, M) the indices where `wanted` (B, N) holds, padded with others to one length."""
    return wanted.to(torch.uint8).topk(int(wanted.sum(dim=1).max()), dim=1, sorted=False).indices


def _take(points: Tensor, rows: Tensor) -> Tensor:
    return points.gather(1, rows[..., None].expand(-1, -1, 3))


def _check_margin(margin: float) -> None:
    if not 0 <= margin <= _MAX_MARGIN:
        raise ValueError(f"margin must be between 0 and {_MAX_MARGIN} metres, not {margin}")
