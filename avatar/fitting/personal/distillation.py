"""Teaching the field a person's offsets from its own skin, in all poses at once.

Trained only on the scans, the field would be wrong in every other pose. So a point near the skin is carried into many
poses, and the field must give at that point plus its offset what it used to give at the point itself.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from avatar.networks.field import BLEND, REACH, Conditioned, gather_points, lifted, sphere_distances
from avatar.networks.model import TorchAvatar, load_torch, read_exported
from avatar.runtime.contract import POSE_CODE_SIZE, SHAPE_SIZE, SKELETON_SIZE
from avatar.runtime.skin import Skin
from avatar.skeleton import NUM_JOINTS
from avatar.support.soap import StackedSoap
from avatar.training.export.folder import export

_DRAWN, _KEPT = 2048, 128  # points near the skin in each pose, and those that each part learns from
_POSES, _POINTS = 8, 48  # in a step: poses, and points for each pose and part
_EPOCHS = 5
_RATE = 0.003
_TRAINED = ("first", "to_phases", "layers", "last", "to_biases.bias", "to_spheres.bias")


class _Lessons(NamedTuple):
    """For each part, in P poses."""

    points: Tensor  # (24, P, _KEPT, 3)
    distances: Tensor  # (24, P, _KEPT) that its network must give
    spheres: Tensor  # and its spheres
    weights: Tensor


def personalise(
    source: Path,
    folder: Path,
    shape: np.ndarray,
    skin: Skin,
    offsets: np.ndarray,
    poses: np.ndarray,
    steps: int,
    progress: bool,
) -> None:
    """Export to `folder` the avatar in `source`, with `shape` as its zero and the `skin` moved by `offsets` (V, 3)."""
    module, code = load_torch(source), torch.tensor(shape, dtype=torch.float32)
    with torch.enable_grad():
        distil(module, code, skin, offsets, torch.tensor(poses, dtype=torch.float32), steps, progress)
    state = module.state_dict()
    state["vjointer.decoder.0.bias"] += state["vjointer.decoder.0.weight"] @ code[:SKELETON_SIZE]
    state["vjointer.encoder.6.bias"][:SKELETON_SIZE] -= code[:SKELETON_SIZE]
    state["sdf.embed.bias"] += code[None, SKELETON_SIZE:] @ state["sdf.embed.weight"][:, SKELETON_SIZE:SHAPE_SIZE]
    histories = read_exported(source)[1]
    histories["sdf"].append({"losses": "finetune", "scans": len(poses), "steps": steps, "rate": _RATE})
    export(module, folder, histories, like=source)


def distil(
    module: TorchAvatar, shape: Tensor, skin: Skin, offsets: np.ndarray, scanned: Tensor, steps: int, progress: bool
) -> None:
    """Train `module` in place, so that the `skin` of `shape` moves by `offsets`, above all in `scanned` poses."""
    field, rng = module.sdf, np.random.default_rng(0)
    count = max(1, steps * _POINTS // (_KEPT * _EPOCHS)) * _POSES
    poses = _poses(module, scanned, count, rng)
    batches = [_lessons(module, shape, skin, offsets, batch, rng) for batch in poses.split(_POSES)]
    lessons = _Lessons(*(torch.cat(values, dim=1) for values in zip(*batches, strict=True)))
    joints, surface = module.vjointer.decode(shape[None, :SKELETON_SIZE]), shape[None, SKELETON_SIZE:]
    optimiser = StackedSoap(
        value.requires_grad_() for name, value in field.named_parameters() if name.startswith(_TRAINED)
    )
    for step in tqdm(range(steps), "fine-tuning", disable=None if progress else True, leave=False):
        rows = torch.tensor(rng.choice(count, _POSES, replace=False))
        columns = torch.tensor(rng.choice(_KEPT, _POINTS, replace=False))
        points, distances, spheres, weights = (values[:, rows[:, None], columns] for values in lessons)
        body = field.condition(joints.expand(_POSES, -1, -1), surface.expand(_POSES, -1), poses[rows])
        errors = field.surface_distances(body, points) - distances, _own_spheres(body, points) - spheres
        optimiser.rate.fill_(_RATE * min(1, step / 10) * (1 - step / steps))
        optimiser.step((weights * ((errors[0].square() + 0.0005**2).sqrt() + 50 * errors[1].square())).sum())
        if step in (2, 8, 20) or step % 50 == 49:
            optimiser.refresh()
    module.requires_grad_(False)


def _poses(module: TorchAvatar, scanned: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """(count, 24, 3): a quarter are the scans' own, and the rest the prior's, some wild and some near the T-pose."""
    poses = module.pose_prior.decode(torch.tensor(rng.normal(0, 1.4, (count, POSE_CODE_SIZE)), dtype=torch.float32))
    wildness, share = rng.uniform(0, 0.5, (count, 1, 1)) ** 2, rng.uniform(-0.3, 4, (count, 1, 1)).clip(0, 1)
    poses = torch.tensor(share * (poses.numpy() + wildness * rng.normal(size=poses.shape)), dtype=torch.float32)
    poses[::4] = scanned[torch.arange(len(poses[::4])) % len(scanned)]
    poses[:, 0] = 0
    return poses


def _lessons(
    module: TorchAvatar, shape: Tensor, skin: Skin, offsets: np.ndarray, poses: Tensor, rng: np.random.Generator
) -> _Lessons:
    size = (len(poses), _DRAWN)
    chances = np.bincount(skin.bones[:, 0])[skin.bones[:, 0]] ** -0.7  # small parts need as many points as large
    rows = rng.choice(len(chances), size, p=chances / chances.sum())
    heights = rng.normal(size=size) * rng.choice([0.002, 0.008, 0.03], size, p=[0.5, 0.3, 0.2])
    heights = np.where(heights < -0.03, -heights, heights)
    near = skin.vertices[rows] + heights[..., None] * skin.normals[rows] + rng.normal(0, 0.001, (*size, 3))

    body = module.condition(shape.expand(len(poses), -1), poses)
    rest = torch.tensor(skin.joints, dtype=torch.float32)
    joints, rotations = module.sdf.kinematics(rest.expand(len(poses), -1, -1), poses)
    transforms = torch.cat([rotations.mT, joints[:, :, None] - rest[:, None] @ rotations.mT], dim=2).flatten(2)
    shares = torch.zeros(*size, NUM_JOINTS).scatter_add(
        2, torch.tensor(skin.bones[rows]), torch.tensor(skin.weights[rows])
    )
    turns, shifts = (shares @ transforms).unflatten(2, (4, 3)).split([3, 1], dim=2)
    before, after = (
        torch.tensor(np.stack([near, near + offsets[rows]], axis=2), dtype=torch.float32) @ turns + shifts
    ).unbind(2)

    coarse = sphere_distances(body, before).amin(dim=2)
    nearest = coarse.amin(dim=0)
    routed = (coarse - nearest < REACH[1]) & (nearest < BLEND[1])
    slots = routed.to(torch.uint8).argsort(dim=2, descending=True, stable=True)[..., :_KEPT]
    distances = module.sdf.surface_distances(body, gather_points(before, slots))
    # A part that does not measure to this piece of skin is only passing by, and the offset is not its own.
    own = torch.tensor(heights, dtype=torch.float32).expand_as(coarse).gather(2, slots)
    weights = routed.gather(2, slots) * (0.05 + torch.exp(-(((distances - own) / (0.008 + 0.3 * own.abs())) ** 2)))
    return _Lessons(gather_points(after, slots), distances, coarse.gather(2, slots), weights / (1 + own.abs() / 0.02))


def _own_spheres(body: Conditioned, points: Tensor) -> Tensor:
    """(24, B, M) the distance of each part's own `points` (24, B, M, 3) to its spheres."""
    return ((body.spheres @ lifted(points).mT).sqrt() - body.radii).amin(dim=2)
