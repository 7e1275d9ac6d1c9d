"""The part-based signed distance field.

Each of the 24 parts has two models, both made for the body and pose by a small per-part network:

- A union of spheres. It is the field away from the body, where its gradient has unit length by construction, and it
  routes points near the body to the two or so parts that could be nearest.
- A network on sines of the point's coordinates in the frames of the part and its neighbours, for the surface itself.

All arrays here are part-major, (24, bodies, ...), and points are relative to the pelvis, in metres.
"""

import math
from typing import Any, NamedTuple

import torch
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from avatar.networks.kinematics import Kinematics
from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE
from avatar.skeleton import NUM_JOINTS, PARENTS

SPHERES = 12  # a part
ROUNDING = 0.015  # of a sphere's distance at its centre, which keeps the square root well conditioned
BLEND = (0.04, 0.08)  # distances between which the networks hand over to the spheres
REACH = (0.010, 0.025)  # how much farther than the nearest a part's spheres are when it starts to fade, and is dropped
FADE = 0.01  # scale of the distance added to a fading part
SOFTNESS = 0.001  # of the minimum over parts
OUTPUT_SCALE = 0.02
ABSENT = 1.0  # the distance of a part that a point was not routed to
OCTAVES = 5.5  # spanned by the encoding's frequencies

_FRAMES, _NEIGHBOURS = 5, 8
_FEW = 100  # points in the fullest part, below which padding costs less than running the parts one by one


class Conditioned(NamedTuple):
    """Everything that depends on the body and pose but not on the points."""

    joints: Tensor  # (B, 24, 3)
    spheres: Tensor  # (24, B, SPHERES, 5): squared distances are this times [x, y, z, 1, x^2 + y^2 + z^2]
    radii: Tensor  # (24, B, SPHERES, 1)
    first: Tensor  # (24, B, 3, warp + waves): the first layer, acting on points in the body's frame
    first_bias: Tensor  # (24, B, 1, warp + waves)
    biases: Tensor  # (24, B, layers, width)


class PartLinear(nn.Module):
    """24 separate linear layers, from (24, ..., inputs) to (24, ..., outputs)."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(NUM_JOINTS, inputs, outputs) * (gain / math.sqrt(inputs)))
        self.bias = nn.Parameter(torch.zeros(NUM_JOINTS, 1, outputs)) if bias else None

    def forward(self, values: Tensor) -> Tensor:
        result = values.flatten(1, -2) @ self.weight.to(values.dtype)
        return (result if self.bias is None else result + self.bias).unflatten(1, values.shape[1:-1])


def _nearest_joints() -> Tensor:
    """(24, 24): the joints in order of how many bones away from each they are, itself first."""
    links = torch.eye(NUM_JOINTS)[list(PARENTS)]
    links[0] = 0
    return torch.from_numpy(shortest_path(links.numpy(), directed=False)).argsort(stable=True)


class PartField(nn.Module):
    """Signed distances from rest joints, a surface code and a pose. `width` is that of the surface networks."""

    nearest: Tensor
    octaves: Tensor
    wave_gains: Tensor
    mean_joints: Tensor
    skeleton_axes: Tensor
    centres: Tensor
    sizes: Tensor

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.warp, self.waves, hidden = width // 4, width // 2, 3 * width // 4
        inputs = self.warp + self.waves
        self.kinematics = Kinematics()
        self.register_buffer("nearest", _nearest_joints()[:, : _NEIGHBOURS + 1], persistent=False)
        self.register_buffer("octaves", torch.linspace(0, OCTAVES - 1, self.waves), persistent=False)
        self.register_buffer("wave_gains", torch.ones(self.waves), persistent=False)  # below 1 while annealing
        # Measured on the training bodies before training starts.
        self.register_buffer("mean_joints", torch.zeros(NUM_JOINTS, 3))
        self.register_buffer("skeleton_axes", torch.zeros(NUM_JOINTS * 3, SKELETON_SIZE))
        self.register_buffer("centres", torch.zeros(NUM_JOINTS, 3))  # of each part, from its joint
        self.register_buffer("sizes", torch.ones(NUM_JOINTS))  # half of each part's longest extent

        self.embed = PartLinear(SHAPE_SIZE + 9 * _NEIGHBOURS, hidden, gain=0.5)
        self.expand = PartLinear(hidden, hidden)
        self.contract = PartLinear(hidden, hidden, gain=0.5)
        self.to_spheres = PartLinear(hidden, 4 * SPHERES, gain=0.0)
        self.to_affine = PartLinear(hidden, 12, gain=0.0)
        self.to_biases = PartLinear(hidden, inputs + 3 * width, gain=0.1)

        # Each feature starts as a plane wave in one frame, most often the part's own.
        frames = torch.tensor([0, 1, 0, 2, 0, 3, 0, 1, 0, 2, 0, 4]).repeat(inputs)[:inputs]
        directions = nn.functional.normalize(torch.randn(NUM_JOINTS, 1, 3, inputs), dim=2)
        self.first = nn.Parameter((directions * (torch.arange(_FRAMES)[:, None, None] == frames)).flatten(1, 2))
        self.first_bias = nn.Parameter(torch.empty(NUM_JOINTS, 1, inputs).uniform_(-1, 1))
        self.first_bias.data[..., self.warp :] *= math.pi
        self.to_phases = PartLinear(self.warp, self.waves, gain=0.1, bias=False)
        self.layers = nn.ModuleList(PartLinear(size, width, gain=1.4, bias=False) for size in (inputs, width, width))
        self.last = PartLinear(width, 1, gain=0.3)

    def condition(self, rest_joints: Tensor, surface: Tensor, pose: Tensor) -> Conditioned:
        """The parts of B bodies: `rest_joints` (B, 24, 3), `surface` codes (B, 64), axis-angle `pose` (B, 24, 3)."""
        joints, rotations = self.kinematics(rest_joints, pose)
        near_rest, near_joints, near_rotations = (
            values.index_select(1, self.nearest.flatten()).unflatten(1, self.nearest.shape).transpose(0, 1)
            for values in (rest_joints, joints, rotations)
        )
        relative = near_rotations[:, :, :1].mT @ near_rotations[:, :, 1:] - torch.eye(3, device=pose.device)
        shape = torch.cat([(rest_joints - self.mean_joints).flatten(1) @ self.skeleton_axes, surface], dim=1)
        state = self.embed(torch.cat([shape.expand(NUM_JOINTS, -1, -1), 2 * relative.flatten(2)], dim=2))
        state = state + self.contract(silu(self.expand(state)))
        sizes = self.sizes[:, None, None, None]

        offsets, radii = (0.1 * sizes * self.to_spheres(state).unflatten(2, (SPHERES, 4))).split([3, 1], dim=3)
        centres = (offsets + self.centres[:, None, None]) @ near_rotations[:, :, 0].mT + near_joints[:, :, :1]
        constant = centres.square().sum(3, keepdim=True) + ROUNDING**2
        spheres = torch.cat([-2 * centres, constant, torch.ones_like(constant)], dim=3)

        # A point's coordinates in each frame are affine in the point, so they fold into the first layer. They are
        # measured from the part's centre, which makes all frames agree in the T-pose.
        frames = near_rotations[:, :, :_FRAMES]
        origins = (near_rest[:, :, :_FRAMES] - near_rest[:, :, :1] - self.centres[:, None, None])[..., None, :]
        local = torch.cat([frames, origins - near_joints[:, :, :_FRAMES, None] @ frames], dim=3) / sizes[..., None]
        stretch, shift = (0.1 * self.to_affine(state)).unflatten(2, (1, 4, 3)).split([3, 1], dim=3)
        local = local + local @ stretch + pad(shift, (0, 0, 3, 0))
        frequencies = pad(math.pi / 2 * self.octaves.exp2(), (self.warp, 0), value=3.0)
        first = local.transpose(2, 3).flatten(3) @ (self.first * frequencies)[:, None]
        first_bias, biases = self.to_biases(state).tensor_split([self.warp + self.waves], dim=2)
        first_bias = first[:, :, 3:] + (first_bias + self.first_bias)[:, :, None]
        return Conditioned(joints, spheres, radii, first[:, :, :3], first_bias, biases.unflatten(2, (3, -1)))

    def surface_distances(
        self, body: Conditioned, points: Tensor, counts: list[int] | None = None, dtype: torch.dtype | None = None
    ) -> Tensor:
        """(24, B, M): each part's network at its own `points` (24, B, M, 3). `dtype` is that of the wide layers.

        Given `counts`, each part runs by itself on just its first so many points, which is far faster on a CPU.
        """
        wide = (body.biases, *(layer.weight for layer in self.layers))
        arrays: tuple[Any, ...] = (
            body.first,
            body.first_bias,
            self.to_phases.weight,
            self.last.weight,
            self.last.bias,
            *(x.to(dtype) for x in wide),
        )
        if counts is None:
            return self._networks(points, *arrays)
        parts = zip(counts, *(array.split(1) for array in (points, *arrays)), strict=True)
        return torch.cat(
            [pad(self._networks(own[:, :, :n], *rest), (0, points.shape[2] - n)) for n, own, *rest in parts]
        )

    def _networks(self, points: Tensor, *arrays: Tensor) -> Tensor:
        first, first_bias, to_phases, last, last_bias, biases, *layers = arrays
        warp, phases = (points @ first + first_bias).flatten(1, 2).split([self.warp, self.waves], dim=2)
        warp = silu(warp)
        values = torch.cat([warp, self.wave_gains * torch.sin(phases.baddbmm(warp, to_phases))], dim=2).to(biases.dtype)
        for layer, bias in zip(layers, biases.split(1, dim=2), strict=True):
            values = silu((values @ layer).unflatten(1, points.shape[1:3]) + bias).flatten(1, 2)
        return OUTPUT_SCALE * (values.to(last.dtype) @ last + last_bias).reshape(points.shape[:3])

    def part_distances(self, body: Conditioned, points: Tensor) -> Tensor:
        """(24, B, N): each part's signed distance at `points` (B, N, 3), by its spheres alone far from it."""
        coarse = sphere_distances(body, points).amin(dim=2)
        return blend(self._routed(body, points, coarse, coarse < BLEND[1]), coarse)

    def forward(self, body: Conditioned, points: Tensor) -> tuple[Tensor, Tensor]:
        """Signed distances (B, N) and part labels (B, N) at `points` (B, N, 3)."""
        coarse = sphere_distances(body, points).amin(dim=2)
        nearest = coarse.amin(dim=0)
        routed = (coarse - nearest < REACH[1]) & (nearest < BLEND[1])
        fine = self._routed(body, points, coarse, routed) + routed * fading(coarse - nearest)
        return blend(soft_minimum(fine), nearest), (fine + coarse).argmin(dim=0)

    def _routed(self, body: Conditioned, points: Tensor, coarse: Tensor, routed: Tensor) -> Tensor:
        """(24, B, N): the networks' distances where `routed`, and ABSENT elsewhere."""
        counts = routed.sum(dim=2).amax(dim=1).tolist()
        slots = routed.to(torch.uint8).topk(max(counts), dim=2).indices
        few = points.is_cuda or max(counts) * len(points) < _FEW
        distances = self.surface_distances(body, gather_points(points, slots), None if few else counts)
        return torch.zeros_like(coarse).scatter(2, slots, distances).where(routed, ABSENT)


def lifted(points: Tensor) -> Tensor:
    """(..., 5) the form of `points` (..., 3) that `Conditioned.spheres` multiplies."""
    return torch.cat([points, torch.ones_like(points[..., :1]), points.square().sum(-1, keepdim=True)], dim=-1)


def sphere_distances(body: Conditioned, points: Tensor) -> Tensor:
    """(24, B, SPHERES, N): signed distances from `points` (B, N, 3) to every sphere."""
    squared = body.spheres.transpose(0, 1).flatten(1, 2) @ lifted(points).mT
    return squared.sqrt().unflatten(1, (NUM_JOINTS, SPHERES)).transpose(0, 1) - body.radii


def gather_points(points: Tensor, slots: Tensor) -> Tensor:
    """(24, B, M, 3): the rows `slots` (24, B, M) of `points` (B, N, 3)."""
    return points.expand(NUM_JOINTS, -1, -1, -1).gather(2, slots[..., None].expand(-1, -1, -1, 3))


def fading(excess: Tensor) -> Tensor:
    """The distance added to a part whose spheres are `excess` farther than the nearest: it drops out smoothly."""
    ramp = ((excess - REACH[0]) / (REACH[1] - REACH[0])).clamp(0, 1)
    return FADE * ramp * ramp / (1.01 - ramp)


def soft_minimum(distances: Tensor) -> Tensor:
    """A minimum over the first axis that, unlike log-sum-exp, leaves no ridge where two parts agree."""
    return (torch.softmax(distances / -SOFTNESS, dim=0) * distances).sum(dim=0)


def blend(fine: Tensor, coarse: Tensor) -> Tensor:
    """`fine` near the surface and `coarse` away from it."""
    ramp = ((BLEND[1] - coarse) / (BLEND[1] - BLEND[0])).clamp(0, 1)
    return coarse + ramp * ramp * (3 - 2 * ramp) * (fine - coarse)
