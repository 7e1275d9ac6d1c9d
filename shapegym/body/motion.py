"""A simulated body's movement on the avatar's 24 joints: Y up, facing +Z, from a T-pose."""

from functools import lru_cache

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from avatar.motion import Motion
from avatar.skeleton import JOINT_NAMES, MIRROR, axis_angle_to_matrix, both, local_pose, rotate
from shapegym.body import geometry
from shapegym.body.anatomy import CONTROL_HZ, JOINTS, LINKS, SIDES
from shapegym.body.avatars import avatar_of
from shapegym.body.model import build_body
from shapegym.body.physique import PARTS
from shapegym.body.shape import BodyShape
from shapegym.body.solids import ANKLE_HEIGHT, LEG_HEIGHT

TO_AVATAR = [1, 2, 0]  # the avatar's X, Y and Z are our left, up and forward
_QPOS = 7 + len(JOINTS)
_RELAXED, _FIST = 0.4, 1.4  # radians at the knuckles
_TOES_BEND = 1.0


def _carrier(joint: str) -> int:
    link = next(link for link, parts in PARTS.items() if joint in parts)
    return LINKS.index(link if link in LINKS else f"{joint.partition('_')[0]}_{link}")


#: (24,) the link that each of the avatar's joints turns with.
_CARRIERS = np.array([_carrier(joint) for joint in JOINT_NAMES])
#: (24, 3, 3) from the T-pose to the body's zero pose, in which the arms hang.
_LOWERED = np.tile(np.eye(3), (len(JOINT_NAMES), 1, 1))
_LOWERED[[both(joint) for joint in ("shoulder", "elbow", "wrist", "hand")]] = axis_angle_to_matrix(
    [[0, 0, -np.pi / 2], [0, 0, np.pi / 2]]
)
_TOES, _HANDS = both("foot"), both("hand")


@lru_cache(maxsize=256)
def body_joints(shape: BodyShape) -> np.ndarray:
    """(24, 3) the body's T-pose, with the pelvis at the origin. Fifteen of the joints are the links' origins."""
    left, right = (_left_joints(shape, side) for side in range(len(SIDES)))
    on_right = np.array([joint.startswith("right") for joint in JOINT_NAMES])
    joints = np.where(on_right[:, None], right[list(MIRROR)] * (-1, 1, 1), left)
    joints.flags.writeable = False
    return joints


def _left_joints(shape: BodyShape, side: int) -> np.ndarray:
    """(24, 3) the joints of the middle, and those of `side` placed as the left's. The right's are zero."""
    model, code = avatar_of(shape)
    own = dict(zip(JOINT_NAMES, model.joints(code), strict=True))
    offsets = {
        link.name.removeprefix(f"{SIDES[side]}_"): np.array(link.offset)[TO_AVATAR] for link in geometry.links(shape)
    }
    waist, outwards, onto_left = offsets["torso"], np.array([1.0, 0, 0]), (1 - 2 * side, 1, 1)
    at = {"pelvis": np.zeros(3), "spine1": waist, "neck": waist + offsets["head"]}
    at["left_shoulder"] = waist + offsets["upper_arm"] * onto_left
    at["left_elbow"] = at["left_shoulder"] - offsets["forearm"][1] * outwards
    at["left_hand"] = at["left_elbow"] - offsets["hand"][1] * outwards
    at["left_hip"] = offsets["thigh"] * onto_left
    at["left_knee"] = at["left_hip"] + offsets["shin"]
    at["left_ankle"] = at["left_knee"] + offsets["foot"]
    # The joints that no link turns about keep their places between their neighbours.
    between = dict.fromkeys(("spine2", "spine3", "left_collar"), ("spine1", "neck", 1))
    for joint, (start, end, axis) in (between | {"left_wrist": ("left_elbow", "left_hand", 0)}).items():
        share = (own[joint] - own[start])[axis] / (own[end] - own[start])[axis]
        at[joint] = own[joint] + (1 - share) * (at[start] - own[start]) + share * (at[end] - own[end])
    at["head"] = at["neck"] + own["head"] - own["neck"]
    at["left_foot"] = at["left_ankle"] + (own["left_foot"] - own["left_ankle"]) * foot_scale(shape, side)
    return np.array([at.get(joint, np.zeros(3)) for joint in JOINT_NAMES])


def foot_scale(shape: BodyShape, side: int) -> float:
    """The size of the body's left (0) or right (1) foot over that of the avatar whose skin it wears."""
    return 1.0 if shape.physique else 0.92 * shape.leg_scales[side]


def body_pose(shape: BodyShape, qpos: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The poses (..., 24, 3) and translations (..., 3) that put `body_joints` where `qpos` (..., 35) has the links.

    The body has neither fingers nor toes. Here fingers close, and toes bend, as they come to the floor.
    """
    states = np.asarray(qpos, dtype=float)
    if states.shape[-1:] != (_QPOS,):
        raise ValueError(f"qpos must have {_QPOS} numbers a frame, not the shape {states.shape}")
    if not np.isfinite(states).all():
        raise ValueError("qpos must be finite")
    model, rest = build_body(shape).model, body_joints(shape)
    data = mujoco.MjData(model)
    heights, turns = np.empty((*states.shape[:-1], len(LINKS))), np.empty((*states.shape[:-1], len(LINKS), 3, 3))
    for frame in np.ndindex(states.shape[:-1]):
        data.qpos = states[frame]
        mujoco.mj_kinematics(model, data)
        heights[frame], turns[frame] = data.xpos[1:, 2], data.xmat[1:].reshape(-1, 3, 3)
    heights, turns = heights[..., _CARRIERS], turns[..., _CARRIERS, :, :][..., TO_AVATAR, :][..., TO_AVATAR]
    pose = local_pose(turns @ _LOWERED)
    pose[..., _HANDS, 2] = np.interp(heights[..., _HANDS] / shape.arm_scales, (0.05, 0.2), (_FIST, _RELAXED)) * (-1, 1)
    feet, balls = turns[..., _TOES, :, :], rest[_TOES] - rest[both("ankle")]
    thickness = ANKLE_HEIGHT * np.array(shape.leg_scales) + balls[:, 1]
    room = (heights[..., _TOES] + rotate(feet, balls)[..., 1] - thickness) / (0.4 * balls[:, 2])
    pose[..., _TOES, 0] = (np.arcsin(feet[..., 1, 2].clip(-1, 1)) + np.arcsin(room.clip(0, 1))).clip(-_TOES_BEND, 0)
    return pose, states[..., TO_AVATAR]


def as_motion(shape: BodyShape, qpos: ArrayLike, fps: float = CONTROL_HZ) -> Motion:
    """A rollout, `qpos` (T, 35) on the body `shape`, as a Motion on that body's own skeleton."""
    if np.ndim(qpos) != 2:
        raise ValueError(f"qpos must be (frames, {_QPOS}), not {np.shape(qpos)}")
    rest = body_joints(shape) + np.array([0, LEG_HEIGHT * max(shape.leg_scales), 0])
    return Motion(*body_pose(shape, qpos), fps, rest, transform=np.eye(4)[[*TO_AVATAR, 3]])
