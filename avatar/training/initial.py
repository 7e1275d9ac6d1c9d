"""A new field, placed on the average training body."""

import numpy as np
import torch
from scipy.cluster.vq import kmeans2

from avatar.networks.field import ROUNDING, SPHERES, PartField
from avatar.skeleton import NUM_JOINTS
from avatar.training.sampling import Sampler


@torch.no_grad()
def initial_field(sampler: Sampler, width: int = 128) -> PartField:
    """An untrained field whose parts are centred and scaled on the template, and whose spheres roughly fill it."""
    field = PartField(width)
    joints = sampler.joints.mean(dim=0, keepdim=True)
    template = sampler.pose(joints, torch.zeros_like(sampler.codes[:1]), torch.zeros_like(joints))
    points, normals, weights = (values.cpu().squeeze() for values in sampler.on_surface(template, 8000))
    field.mean_joints.copy_(joints[0])
    field.skeleton_axes.copy_(sampler.skeleton_axes)
    assert field.to_spheres.bias is not None
    for part in range(NUM_JOINTS):
        owned = weights.argmax(dim=0) == part
        local = points - field.mean_joints[part]
        low, high = local[weights[part] > 0.15].aminmax(dim=0)
        field.centres[part], field.sizes[part] = (low + high) / 2, (high - low).max() / 2
        radius = 0.25 * float(np.ptp(local[owned].numpy(), axis=0).min())
        inner = (local[owned] - radius * normals[owned] - field.centres[part]).numpy()
        centres = kmeans2(inner, SPHERES, minit="++", seed=0)[0]
        spheres = torch.tensor(np.column_stack([centres, np.full(SPHERES, np.hypot(radius, ROUNDING))]))
        field.to_spheres.bias[part, 0] = spheres.flatten() / (0.1 * field.sizes[part])
    return field.to(joints.device)
