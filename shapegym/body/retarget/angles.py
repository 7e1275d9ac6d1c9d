"""Hinge angles from the rotations and bone directions that the links should have."""

import numpy as np

from avatar.motion.inference.placement import LEG_LENGTH
from avatar.skeleton import rotate, rotation_between, unit
from shapegym.body.anatomy import JOINT_HIGH, JOINT_LOW, JOINTS, SIDES
from shapegym.body.retarget.kinematics import AXES, HINGES, Pose, hinge_rotations
from shapegym.body.retarget.performance import Performance
from shapegym.body.retarget.signals import limit_speed, ramp, smooth
from shapegym.body.solids import SHOULDER, WAIST

#: Radians a second. Near a gimbal lock or across a hinge's forbidden range, angles would otherwise jump.
MAX_SPEED = np.array([18.0 if joint.link.endswith(("thigh", "shin", "foot")) else 12.0 for joint in JOINTS])


def set_hinge(
    angles: np.ndarray, hinge: int, wanted: np.ndarray, fps: float, highs: np.ndarray = JOINT_HIGH
) -> np.ndarray:
    """Store the nearest to `wanted` (T,) that the hinge's range and speed allow, and return its rotations."""
    low, high = JOINT_LOW[hinge], highs[hinge]
    middle = (low + high) / 2
    wrapped = (wanted - middle + np.pi) % (2 * np.pi) - np.pi + middle
    angles[:, hinge] = limit_speed(wrapped.clip(low, high), MAX_SPEED[hinge] / fps).clip(low, high)
    return hinge_rotations(hinge, angles[:, hinge])


def restrain(angles: np.ndarray, fps: float) -> np.ndarray:
    """`angles` (T, 28) brought within the hinges' ranges and speeds."""
    limited = [limit_speed(column, speed / fps) for column, speed in zip(angles.T, MAX_SPEED, strict=True)]
    return np.stack(limited, axis=1).clip(JOINT_LOW, JOINT_HIGH)


def aim_link(
    angles: np.ndarray, link: str, parent: np.ndarray, wanted: np.ndarray, fps: float, highs: np.ndarray = JOINT_HIGH
) -> np.ndarray:
    """Set a link's three hinges for the world rotation `wanted` (T, 3, 3), and return the one that it gets.

    Each hinge makes up for what those before it could not do, so the link's direction comes before its twist.
    `highs` (28,) are the hinges' upper limits.
    """
    first, second, third = HINGES[link]
    a, b, c = AXES[[first, second, third]]
    for hinge, source, axis in ((first, c, a), (second, c, b), (third, a, c)):
        target = rotate(parent.mT, wanted @ source)
        angle = np.arctan2(target @ np.cross(axis, source), target @ source)
        parent = parent @ set_hinge(angles, hinge, angle, fps, highs)
    return parent


def limb_rotation(bone: np.ndarray, hinge: np.ndarray) -> np.ndarray:
    """The rotation of a limb's upper link that runs along `bone` (T, 3), with its Y axis nearest to `hinge` (T, 3)."""
    forward = unit(np.cross(bone, hinge))
    return np.stack([forward, np.cross(forward, bone), -bone], axis=-1)


def copy_pose(performance: Performance) -> Pose:
    """The pose whose links point as the performer's bones do, with the hips where the performer's are."""
    fps, turned, hips = performance.fps, performance.rotations, performance.centre("hip")
    angles, pelvis = np.zeros((len(hips), len(JOINTS))), turned["pelvis"]
    # One joint stands in for the whole spine, so it bends until the shoulders lie in the performer's direction.
    waist = WAIST * pelvis[..., 2]
    trunk = unit(performance.centre("shoulder") - hips)
    along = np.vecdot(waist, trunk)[:, None]
    reach = along + np.sqrt(along**2 + (SHOULDER - WAIST) ** 2 - WAIST**2)
    chest = rotation_between(turned["spine3"][..., 2], reach * trunk - waist) @ turned["spine3"]
    torso = aim_link(angles, "torso", pelvis, chest, fps)
    aim_link(angles, "head", torso, turned["head"], fps)
    for side, outwards in zip(SIDES, (1, -1), strict=True):
        arm, leg = (
            [f"{side}_{j}" for j in limb] for limb in (("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle"))
        )
        # In the T-pose an elbow's hinge is vertical; it points left once the arm hangs.
        elbow = outwards * turned[arm[0]][..., 2]
        _copy_limb(performance, angles, arm, (f"{side}_upper_arm", f"{side}_forearm"), torso, elbow)
        knee = turned[leg[0]][..., 1]
        shin = _copy_limb(performance, angles, leg, (f"{side}_thigh", f"{side}_shin"), pelvis, knee)
        aim_link(angles, f"{side}_foot", shin, turned[leg[2]], fps)
    # Stops and speed limits leave corners in the curves.
    return Pose(hips / LEG_LENGTH, pelvis, restrain(smooth(angles, 0.02 * fps), fps))


def _copy_limb(
    performance: Performance,
    angles: np.ndarray,
    joints: list[str],
    links: tuple[str, str],
    parent: np.ndarray,
    hinge_axis: np.ndarray,
) -> np.ndarray:
    """Set a limb's four hinges, and return the lower link's rotation."""
    upper, lower = performance.direction(*joints[:2]), performance.direction(*joints[1:])
    (hinge,) = HINGES[links[1]]
    # The plane of a bent limb fixes its twist. A straight one has no plane, and keeps the performer's twist.
    normal = np.cross(upper, lower) * AXES[hinge, 1]
    bend = np.linalg.norm(normal, axis=1)
    trust = (ramp(bend, 0.1, 0.6) * ramp(np.vecdot(unit(normal), hinge_axis), -0.3, 0.3))[:, None]
    wanted = limb_rotation(upper, trust * unit(normal) + (1 - trust) * hinge_axis)
    rotation = aim_link(angles, links[0], parent, wanted, performance.fps)
    forward, _, up = rotate(rotation.mT, lower).T
    return rotation @ set_hinge(angles, hinge, np.arctan2(-AXES[hinge, 1] * forward, -up), performance.fps)
