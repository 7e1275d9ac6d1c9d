"""The field's two training recipes. Each returns named, weighted terms whose sum is the loss.

Every array has a fixed size, so that a whole step can be replayed as one CUDA graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, pad

from avatar.networks.field import (
    ABSENT,
    BLEND,
    REACH,
    Conditioned,
    PartField,
    fading,
    gather_points,
    soft_minimum,
    sphere_distances,
)
from avatar.training.distances import exact
from avatar.training.sampling import Posed, Sampler, SurfaceSamples

#: The length, in metres, in which the paper's losses count distances: about a part's size. The supplement states none.
_PAPER_UNIT = 0.1


class Routed(NamedTuple):
    """The networks' distances at N points, each part taking the M points that it is nearest to."""

    slots: Tensor  # (24, B, M) which points
    inputs: Tensor  # (24, B, M, 3)
    parts: Tensor  # (24, B, M) each part's distance
    spheres: Tensor  # (24, B, M) and its spheres'
    used: Tensor  # (24, B, M) False where a slot only pads
    merged: Tensor  # (B, N)
    covered: Tensor  # (B, N) whether `merged` is what inference computes


def route(
    field: PartField, body: Conditioned, points: Tensor, owners: Tensor, dtype: torch.dtype | None = None
) -> Routed:
    """Evaluate `points` (B, N, 3) as inference routes them, and also in the parts that `owners` (24, B, N) marks."""
    with torch.no_grad():
        coarse = sphere_distances(body, points).amin(dim=2)
        nearest = coarse.amin(dim=0)
        excess = coarse - nearest
        priority = excess.where(~owners, excess.clamp(max=REACH[0])).where(nearest < BLEND[1], ABSENT)
        priority, slots = priority.topk(points.shape[1] // 7, dim=2, largest=False, sorted=not points.is_cuda)
        used, counts = priority < REACH[1], None
        if not points.is_cuda:  # no padding beyond the average body's need, in a few sizes that the kernels can reuse
            needed = (priority <= REACH[0]).sum(dim=2).amax(dim=1).maximum(used.sum(dim=(1, 2)) // len(points))
            sizes = (needed // 8 * 8 + 8).clamp(max=slots.shape[2])
            used, counts = used & (torch.arange(slots.shape[2]) < sizes[:, None, None]), sizes.tolist()
    inputs = gather_points(points, slots)
    parts = field.surface_distances(body, inputs, counts, dtype)
    fine = torch.full_like(coarse, ABSENT).scatter(2, slots, parts.where(used, ABSENT))
    covered = ((fine < ABSENT) | (excess > REACH[0])).all(dim=0)
    return Routed(slots, inputs, parts, coarse.gather(2, slots), used, soft_minimum(fine + fading(excess)), covered)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def sphere_loss(body: Conditioned, points: Tensor, distances: Tensor, weights: Tensor, trusted: Tensor) -> Tensor:
    """Fit the spheres to `distances` (B, N) where `trusted`, and each part's to the points that `weights` gives it."""
    spheres = sphere_distances(body, points)
    parts = spheres.min(dim=2).values
    tolerance = (0.05 * distances.abs()).clamp(min=0.01) - 0.3 * distances.clamp(max=0)
    errors = (parts.min(dim=0).values - distances).abs() / tolerance
    # The worst case is what users rely on, above all where the spheres alone are the field.
    union = errors.square() + (10 + 90 * (distances > BLEND[0])) * (errors.clamp(max=3) - 0.5).relu().square()
    owned = (weights.square() * ((parts - distances) / tolerance).square()).sum(dim=0)
    # A sphere that is never the nearest gets no gradient from those two, so it is grown until it reaches the surface.
    slack = (spheres - distances.where(trusted, -ABSENT)[:, None]).min(dim=3).values.relu()
    return _mean(union + 0.3 * owned, trusted) + 10 * slack.mean()


class ExactSamples(NamedTuple):
    points: Tensor  # (B, N, 3)
    distances: Tensor  # (B, N) signed
    weights: Tensor  # (24, B, N) skinning weights at the nearest surface point
    trusted: Tensor  # (B, N) False where the nearest surface is buried inside the body, or turned inside out


def exact_samples(sampler: Sampler, bodies: Posed, count: int) -> ExactSamples:
    """`count` points near each body, a quarter as many in its parts' boxes, and last, a sixth as many far away."""
    near = sampler.on_surface(bodies, count).points
    chance = torch.rand_like(near[..., :1])
    spread = 0.003 + 0.007 * (chance > 0.4) + 0.03 * (chance > 0.85)
    boxes = sampler.in_boxes(bodies, max(1, count // 96), 1 + torch.rand_like(bodies.joints[..., :1, None]))
    points = torch.cat([near + spread * torch.randn_like(near), boxes, sampler.far_away(bodies, count // 6)], dim=1)
    distances, faces, windings = exact.search(bodies.vertices, sampler.faces, points)
    corners, normals = sampler.triangles(bodies, faces)
    side = ((points - corners[:, :, 0]) * normals).sum(dim=2) / distances.clamp(min=1e-9)
    trusted = ((windings == 0) & (side > -0.7)) | ((windings == 1) & (side < 0.3))
    return ExactSamples(points, distances.where(windings < 1, -distances), sampler.face_weights[:, faces], trusted)


def exact_losses(
    field: PartField, body: Conditioned, samples: ExactSamples, dtype: torch.dtype | None = None
) -> dict[str, Tensor]:
    """Regression on exact signed distances, in millimetres, weighted towards the surface."""
    points, distances, weights, trusted = samples
    routed = route(field, body, points, weights > 0.2, dtype)
    emphasis = 1 / (1 + distances.abs() / 0.02)
    error = routed.merged - distances
    # Where the body passes through itself, a point is at least as deep as the buried surface is far.
    buried = routed.covered & ~trusted & (distances < 0)
    owned = (weights * trusted * emphasis).gather(2, routed.slots) * routed.used
    part_error = routed.parts - distances.expand_as(weights).gather(2, routed.slots)
    count = points.shape[1]
    sparse = [
        torch.cat([values[..., : -count // 8 : 5], values[..., -count // 8 :]], -1)
        for values in (points.mT, *samples[1:])
    ]
    return {
        "distance": 1000 * _mean(error.abs(), (routed.covered & trusted) * emphasis),
        "buried": 300 * ((error + 0.002).relu() * buried * emphasis).mean(),
        "part": 200 * _mean(part_error.abs(), owned),
        "spheres": 0.3 * sphere_loss(body, sparse[0].mT, *sparse[1:]),
    }


def paper_losses(
    field: PartField,
    body: Conditioned,
    code: Tensor,
    surface: SurfaceSamples,
    off_surface: Tensor,
    guidance: Tensor | float = 0.0,
) -> dict[str, Tensor]:
    """LatentHuman's losses with its weights. They need surface points, normals and skinning weights, and no distances.

    `off_surface` (B, Q, 3) are points in the parts' boxes. The latent term acts only if `code` is being optimised.
    `guidance` weighs a pull towards the spheres, which at the start stands in for a geometric initialisation.

    Each term is zero on the points it does not concern and is averaged over all of them. Averaged over their own few
    points, or counted in metres, the non-manifold terms outweigh the manifold ones and lift the field off the surface.
    """
    count = surface.points.shape[1]
    near = surface.points + 0.01 * torch.randn_like(surface.points)
    points = torch.cat([surface.points, near, off_surface], dim=1).requires_grad_()
    weights = pad(surface.weights, (0, points.shape[1] - count))
    normals = pad(surface.normals, (0, 0, 0, points.shape[1] - count))
    index = torch.arange(points.shape[1], device=points.device)
    slots, inputs, parts, spheres, used, merged, covered = route(field, body, points, weights > 0.2)
    (gradients,) = torch.autograd.grad(merged.sum(), points, create_graph=True)
    (part_gradients,) = torch.autograd.grad(parts.sum(), inputs, create_graph=True)
    owned = weights.gather(2, slots)
    merged, parts, spheres = merged / _PAPER_UNIT, parts / _PAPER_UNIT, spheres / _PAPER_UNIT
    return {
        "manifold": 70 * _mean(merged.abs() * (index < count), covered),
        "normal": 7 * _mean((1 - cosine_similarity(gradients, normals, dim=2)) * (index < count), covered),
        "eikonal": 17.5 * _mean((gradients.norm(dim=2) - 1).abs(), covered),
        "non_manifold": 35 * _mean(torch.exp(-5 * merged.abs()) * (index >= 2 * count), covered),
        "part_manifold": 30 * _mean(parts.abs() * owned, used),
        "part_normal": 3
        * _mean((1 - cosine_similarity(part_gradients, gather_points(normals, slots), dim=3)) * owned, used),
        "part_non_manifold": 15 * _mean(torch.exp(-5 * parts.abs()) * (slots >= 2 * count), used),
        "one_sided": 15 * _mean((0.01 / _PAPER_UNIT - parts).relu() * (slots < count) * (owned == 0), used),
        "guidance": 100 * guidance * _mean((parts - spheres).abs(), used),
        "latent": 0.001 * code.square().sum(dim=1).mean(),
    }


def sampled_sphere_loss(body: Conditioned, surface: SurfaceSamples, far: Tensor) -> Tensor:
    """The spheres' loss beside `paper_losses`: the distance at `far` (B, F, 3) is that of the nearest sample."""
    gaps, closest = torch.cdist(far, surface.points).min(dim=2)
    nearest, normals = (values.gather(1, closest[..., None].expand(-1, -1, 3)) for values in surface[:2])
    outside = (((far - nearest) * normals).sum(dim=2) > 0) & (gaps > BLEND[1])
    points, weights = surface.points[:, ::16], pad(surface.weights[..., ::16], (0, far.shape[1]))
    before = (points.shape[1], 0)
    return 0.05 * sphere_loss(
        body, torch.cat([points, far], dim=1), pad(gaps, before), weights, pad(1.0 * ~outside, before) == 0
    )
