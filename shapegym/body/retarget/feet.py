"""Footing: moving the pelvis over what bears its weight, and holding planted feet still and flat on the floor."""

from dataclasses import replace

import numpy as np

from avatar.motion.inference.placement import LEG_LENGTH
from avatar.skeleton import axis_angle_to_matrix, rotate, rotation_between, unit
from shapegym.body.anatomy import LINKS, SIDES
from shapegym.body.retarget.angles import aim_link, limb_rotation, restrain, set_hinge
from shapegym.body.retarget.kinematics import FEET, HINGES, Kinematics, Pose
from shapegym.body.retarget.performance import SUPPORTS, Performance
from shapegym.body.retarget.signals import blur, cancel, envelope, fill, ramp

_THIGHS = [foot - 2 for foot in FEET]
_KNEES = [HINGES[f"{side}_shin"][0] for side in SIDES]
# A straight knee turns a millimetre of leg length into degrees of bend, and snaps.
_LEAST_BEND = np.radians(9)


def carry(kinematics: Kinematics, performance: Performance, pose: Pose) -> Pose:
    """Scale the path of `pose`, given in leg lengths, and adjust it so that whatever is on the floor slides least."""
    fps, leg = performance.fps, kinematics.leg
    lying = performance.resting[:, :2].max(axis=1)
    pose = replace(pose, position=pose.position * leg)
    if kinematics.crouch.any():  # A longer leg stays bent for as long as the body is on its feet.
        pose.angles = restrain(pose.angles + (1 - lying[:, None]) * kinematics.crouch, fps)
    placed = kinematics.place(pose)
    links = [*FEET, *map(LINKS.index, SUPPORTS)]
    joints = [("left_ankle",), ("right_ankle",), *(names for names, _ in SUPPORTS.values())]
    theirs = np.stack([np.mean([performance.positions[name] for name in names], axis=0) for names in joints], axis=1)
    sizes = np.array([leg / LEG_LENGTH] * 2 + [1.0] * len(SUPPORTS))[:, None]
    slips = np.diff(placed.origins[:, links] - theirs * sizes, axis=0)[..., :2]
    weights = np.hstack([blur(performance.planted, 0.05 * fps), performance.resting])[1:, :, None]
    if len(slips):
        slip = blur((weights * slips).sum(axis=1) / (weights.sum(axis=1) + 0.05), 0.15 * fps)
        pose.position[1:, :2] -= np.cumsum(slip, axis=0)

    heights = kinematics.heights(placed)
    misses = (heights[:, kinematics.is_foot] * performance.planted).sum(axis=1) / np.maximum(
        performance.planted.sum(1), 1
    )
    on_feet = fill(misses, performance.planted.sum(axis=1) > 0)
    pose.position[:, 2] -= blur(lying * heights.min(axis=1) + (1 - lying) * on_feet, 0.12 * fps)
    return pose


def level_soles(performance: Performance, soles: np.ndarray) -> np.ndarray:
    """The rotations (T, 2, 3, 3) of the feet, made flat and steady while they are planted."""
    return _hold_heading(_flatten(soles, performance), performance)


def plant(kinematics: Kinematics, performance: Performance, pose: Pose, soles: np.ndarray) -> Pose:
    """Bend the legs so that the feet have the rotations `soles` and the performer's clearance, and do not slide."""
    fps, placed = performance.fps, kinematics.place(pose)
    hips, ankles = placed.origins[:, _THIGHS], placed.origins[:, FEET]
    hinges = placed.rotations[:, _THIGHS][..., 1]
    for _ in range(2):  # Where an ankle is at its limit the sole tilts, and the second round allows for that.
        targets = pin(kinematics, performance, ankles, soles)
        drop = _drop_to_reach(kinematics, performance, hips - targets, pose.angles[:, _KNEES])
        result = Pose(pose.position - drop, pose.rotation, pose.angles.copy())
        spans = targets - hips + drop[:, None]
        wanted = soles
        soles = np.stack(
            [_solve_leg(kinematics, result, SIDES[s], spans[:, s], hinges[:, s], wanted[:, s], fps) for s in range(2)],
            axis=1,
        )
        if np.abs(soles - wanted).max() < 1e-3:
            break
    return result


def _flatten(soles: np.ndarray, performance: Performance) -> np.ndarray:
    """Take small tilts out of planted feet (T, 2, 3, 3), but keep the heel strike and the push from the toes."""
    up = soles[..., 2, :]
    pitch, roll = np.arctan2(up[..., 0], up[..., 2]), np.arcsin(np.clip(up[..., 1], -1, 1))
    weight = envelope(performance.planted.astype(float), 0.04 * performance.fps) * ramp(np.abs(roll), 0.9, 0.5)
    roll = roll * (1 - weight * ramp(np.abs(pitch), 1.4, 0.9))
    pitch = pitch * (1 - weight * ramp(np.abs(pitch), 0.4, 0.08))
    level = np.stack([np.sin(pitch) * np.cos(roll), np.sin(roll), np.cos(pitch) * np.cos(roll)], axis=-1)
    return soles @ rotation_between(level, up)


def _hold_heading(soles: np.ndarray, performance: Performance) -> np.ndarray:
    """Stop planted feet from creeping round. A quick turn is a deliberate pivot, and is kept."""
    steps = soles[1:] @ soles[:-1].mT
    turns = (steps[..., 1, 0] - steps[..., 0, 1]) / 2
    held = performance.planted[1:] & performance.planted[:-1]
    creep = turns * ramp(np.abs(blur(turns * held, 0.12 * performance.fps)) * performance.fps, 1.2, 0.6)
    offsets = np.stack([cancel(creep[:, side, None], held[:, side], performance.fps) for side in range(2)], axis=1)
    return axis_angle_to_matrix(np.clip(offsets, -0.3, 0.3) * (0, 0, 1)) @ soles


def pin(kinematics: Kinematics, performance: Performance, ankles: np.ndarray, soles: np.ndarray) -> np.ndarray:
    """Positions (T, 2, 3) near `ankles` at which the part of a planted foot that touches the floor does not move."""
    up = (soles[1:, :, 2] + soles[:-1, :, 2]) / 2
    touching = (kinematics.foot_centre - kinematics.foot_half * np.tanh(up / 0.02)) * kinematics.foot_scales[:, None]
    slips = np.diff(ankles, axis=0) + rotate(np.diff(soles, axis=0), touching)
    held = performance.planted[1:] & performance.planted[:-1]
    offsets = np.stack([cancel(slips[:, side, :2], held[:, side], performance.fps) for side in range(2)], axis=1)
    clearance = performance.clearance * kinematics.leg / LEG_LENGTH
    return np.dstack([ankles[..., :2] + offsets, clearance + kinematics.sole_depth(soles)])


def _span(kinematics: Kinematics, bends: np.ndarray) -> np.ndarray:
    """From hip to ankle, with the knees at `bends` (T, 2)."""
    thighs, shins = kinematics.thighs, kinematics.shins
    return np.sqrt(thighs**2 + shins**2 + 2 * thighs * shins * np.cos(bends))


def _drop_to_reach(kinematics: Kinematics, performance: Performance, legs: np.ndarray, bends: np.ndarray) -> np.ndarray:
    """How far (T, 3) the pelvis must sink for upright `legs` (T, 2, 3), ankle to hip, to reach their planted feet."""
    length = np.linalg.norm(legs, axis=-1)
    steep = legs[..., 2] / length
    excess = (length - _span(kinematics, np.maximum(0.5 * bends, 1.3 * _LEAST_BEND))) / np.maximum(steep, 0.5)
    needed = (np.maximum(excess, 0) * ramp(steep, 0.4, 0.7) * performance.planted).max(axis=1)
    return envelope(needed, 0.08 * performance.fps)[:, None] * (0, 0, 1)


def _solve_leg(
    kinematics: Kinematics, pose: Pose, side: str, span: np.ndarray, hinge: np.ndarray, sole: np.ndarray, fps: float
) -> np.ndarray:
    """Set a leg's angles for an ankle at `span` (T, 3) from the hip, and return the rotation that the sole gets."""
    thigh, shin = kinematics.thighs[SIDES.index(side)], kinematics.shins[SIDES.index(side)]
    cosine = (np.vecdot(span, span) - thigh**2 - shin**2) / (2 * thigh * shin)
    # Beyond the least bend the knee straightens ever more slowly, and the foot falls a little short.
    knee, room = np.cos(_LEAST_BEND), 1 - np.cos(_LEAST_BEND)
    cosine = np.where(cosine > knee, knee + 0.5 * room * np.tanh((cosine - knee) / (0.5 * room)), cosine)
    (index,) = HINGES[f"{side}_shin"]
    bent = set_hinge(pose.angles, index, np.arccos(np.maximum(cosine, -1)), fps)
    lead = np.arctan2(shin * np.sin(pose.angles[:, index]), thigh + shin * np.cos(pose.angles[:, index]))
    wanted = limb_rotation(unit(span), hinge) @ axis_angle_to_matrix(lead[:, None] * (0, -1, 0))
    upper = aim_link(pose.angles, f"{side}_thigh", pose.rotation, wanted, fps)
    return aim_link(pose.angles, f"{side}_foot", upper @ bent, sole, fps, kinematics.greatest_bends)
