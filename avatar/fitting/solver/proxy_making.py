"""Measuring a proxy from the avatar itself, so that fitting serves any exported or personal avatar."""

from dataclasses import replace

import numpy as np

from avatar.fitting.inputs.cloud import farthest_points
from avatar.fitting.solver.proxy import BONE_MODES, Proxy
from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE, SURFACE_SIZE
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS, PARENTS, unit

POINTS = 2048
_PROBES = 40  # skeletons on which the surface's dependence on them is measured
#: The joint at the far end of each joint's bone, or itself at an extremity.
_TIPS = [{0: 3}.get(joint, PARENTS.index(joint) if joint in PARENTS else joint) for joint in range(NUM_JOINTS)]


def fixed_proxy(model: Avatar, shape: np.ndarray) -> Proxy:
    """The proxy of one body, with no modes."""
    skin = model.skin(shape, spacing=0.012)
    chosen = farthest_points(skin.vertices, POINTS)
    weights = np.zeros((len(chosen), NUM_JOINTS), np.float32)
    np.add.at(weights, (np.arange(len(chosen))[:, None], skin.bones[chosen]), skin.weights[chosen])
    points, joints = skin.vertices[chosen], skin.joints.astype(np.float32)
    no_modes = (np.zeros((0, *values.shape), np.float32) for values in (points, joints))
    return Proxy(points, skin.normals[chosen], weights, joints, *no_modes, np.zeros(0, int))  # type: ignore[call-arg]


def shaped_proxy(model: Avatar) -> Proxy:
    """The proxy of every body, with its modes in order of how far they move the surface.

    A mode carries the skin along with the bones, then moves it along its normal until it is on the field again.
    """
    average = np.zeros(SHAPE_SIZE, np.float32)
    base = fixed_proxy(model, average)
    codes = np.random.default_rng(0).standard_normal((1000, SKELETON_SIZE))
    offsets = (model.decode_skeletons(codes) - base.joints).reshape(len(codes), -1)
    _, spreads, axes = np.linalg.svd(offsets / np.sqrt(len(codes)), full_matrices=False)
    bone_modes = ((spreads[:BONE_MODES, None] + 1e-6) * axes[:BONE_MODES]).reshape(BONE_MODES, NUM_JOINTS, 3)

    bones = base.joints[_TIPS] - base.joints
    along = np.vecdot(base.points[:, None] - base.joints, unit(bones)) / (np.linalg.norm(bones, axis=1) + 1e-9)
    tipward = base.weights * along.clip(0, 1)
    carriers = base.weights - tipward + tipward @ np.eye(NUM_JOINTS)[_TIPS]
    start = model.sdf(base.points, average)

    def growth(shape: np.ndarray) -> np.ndarray:
        carried = carriers @ (model.decode_skeletons(shape[None, :SKELETON_SIZE])[0] - base.joints)
        return start - model.sdf(base.points + carried, shape)

    probes = np.pad(0.5 * codes[:_PROBES], [(0, 0), (0, SURFACE_SIZE)])
    amounts = (model.decode_skeletons(probes[:, :SKELETON_SIZE]) - base.joints).reshape(_PROBES, -1)
    amounts = amounts @ np.linalg.pinv(bone_modes.reshape(BONE_MODES, -1))
    grown = np.linalg.solve(amounts.T @ amounts + 0.1 * np.eye(BONE_MODES), amounts.T @ [*map(growth, probes)])
    grown = np.vstack([grown, [2 * growth(0.5 * shape) for shape in np.eye(SHAPE_SIZE)[SKELETON_SIZE:]]])
    joint_modes = np.pad(bone_modes, [(0, SURFACE_SIZE), (0, 0), (0, 0)])
    point_modes = carriers @ joint_modes + grown[..., None] * base.normals
    order = np.argsort(-np.square(point_modes).sum(axis=(1, 2)))
    point_modes, joint_modes = (values[order].astype(np.float32) for values in (point_modes, joint_modes))
    return replace(base, point_modes=point_modes, joint_modes=joint_modes, modes=order)
