"""Skins for simulated bodies. `body_pose` poses every one of them."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.interpolate import PchipInterpolator

from avatar.gltf.character import Character
from avatar.runtime.contract import SKELETON_SIZE, SURFACE_SIZE
from avatar.runtime.encoding import least_squares
from avatar.runtime.skin import Skin
from avatar.runtime.template import make_template, thinned
from avatar.skeleton import JOINT_INDEX, JOINT_NAMES, MIRROR, both
from shapegym.body import geometry
from shapegym.body.avatars import avatar_of
from shapegym.body.motion import body_joints, foot_scale
from shapegym.body.retarget.signals import ramp
from shapegym.body.shape import BodyShape, shipped_avatar
from shapegym.body.solids import LEG_HEIGHT

#: Metres between a skin's vertices. Up to this, a skin is the whole template; above, it is thinned out for a crowd.
DRAWN = 0.01
_LEAN_TRUNK, _LEAN_LIMBS = 0.93, 0.86  # the base body's girths over the average avatar's
_SLOPE = 0.3  # of the line from the neck to a shoulder that has moved outwards
_MOST_SHIFT = (0.012, 0.06)  # metres that a shoulder's flesh lies inside and below its joint
_SEAM = 0.03  # metres from the middle, within which unequal sides blend
_LEG, _ARM = ("hip", "knee", "ankle", "foot"), ("shoulder", "elbow", "wrist", "hand")
_MATCHED = (
    *pairwise(("left_ankle", "left_knee", "left_hip", "left_shoulder", "left_elbow", "left_wrist")),
    ("left_shoulder", "right_shoulder"),
)


@dataclass(frozen=True, eq=False)
class Painted(Skin):
    colours: np.ndarray  #: (V, 3) sRGB from 0 to 255.


@lru_cache(maxsize=64)
def body_skin(shape: BodyShape, spacing: float = DRAWN) -> Skin:
    """The template of the avatar that `shape` came from, or of the average one, bound to `body_joints`."""
    model, code = avatar_of(shape)
    skin, joints = model.template(code), body_joints(shape)
    vertices = _grown(skin, shape)
    fitted = make_template(vertices[: skin.welded.max() + 1].astype(np.float32), joints, skin.texture)
    return fitted if spacing <= DRAWN or fitted.texture else thinned(fitted, spacing)


def _grown(skin: Skin, shape: BodyShape) -> np.ndarray:
    """(V, 3) a smooth warp of `skin` that takes its joints to the body's, and its girths with them."""
    left = _grown_as(0, skin, shape)
    if not (shape.leg_asymmetry or shape.arm_asymmetry):
        return left
    return left + ramp(skin.vertices[:, :1], _SEAM, -_SEAM) * (_grown_as(1, skin, shape) - left)


def _grown_as(side: int, skin: Skin, shape: BodyShape) -> np.ndarray:
    """The warp for a body whose limbs are all like its left (0) or its right (1) ones."""
    own = body_joints(shape)[list(MIRROR)] * (-1, 1, 1) if side else body_joints(shape)
    old, new = (
        {name.removeprefix("left_"): place for name, place in zip(JOINT_NAMES, joints, strict=True)}
        for joints in (skin.joints, own)
    )
    lean = _LEAN_LIMBS * shape.leg_scales[side], _LEAN_LIMBS * shape.arm_scales[side], _LEAN_TRUNK
    legs, arms, trunk = (1.0, 1.0, 1.0) if shape.physique else (shape.girth * each for each in lean)
    head = trunk / shape.girth**0.6  # a face that swelled as much as the trunk would be no face
    points = skin.vertices
    heights, hips = points[:, 1], LEG_HEIGHT * shape.leg_scales[side]
    top = geometry.stature(shape) - geometry.hip_height(shape)
    for at, sole, crown in ((old, heights.min(), heights.max()), (new, -hips, top)):
        at["sole"], at["thigh"] = np.array([at["ankle"][0], sole, at["ankle"][2]]), (at["hip"] + at["knee"]) / 2
        at["waist"] = (0.6 * at["hip"] + 0.4 * at["neck"]) * (0, 1, 1)
        at["crown"], at["biceps"] = np.array([0, crown, at["neck"][2]]), (at["shoulder"] + at["elbow"]) / 2
        at["breastbone"], at["fingers"] = at["shoulder"] * (0, 1, 1), 2.5 * at["hand"] - 1.5 * at["wrist"]
    # A body's shoulder joints are higher and wider apart than a person's. Flesh centred on them would shrug, so it
    # hangs below and inside them, and swings above them as the arm rises, as it does on a shoulder blade.
    wider, higher, _ = (new["shoulder"] - new["neck"]) - (old["shoulder"] - old["neck"])
    inset, drop = np.clip((wider, higher + _SLOPE * wider), 0, _MOST_SHIFT)
    new["breastbone"][1] -= drop
    old["breastbone"][1] = min(old["breastbone"][1], old["neck"][1] - 0.01)  # a chain must rise

    def chain(folded: np.ndarray, axis: int, girths: dict[str, float]) -> np.ndarray:
        """Each slice across `axis` follows the line through the named places, and swells about it."""
        before, after = (np.array([at[name] for name in girths]) for at in (old, new))
        along = folded[..., axis].clip(before[0, axis], before[-1, axis])
        spline = PchipInterpolator(before[:, axis], np.column_stack([before, after, list(girths.values())]))
        start, end, girth = np.split(spline(along), [3, 6], axis=-1)
        start[..., axis], end[..., axis] = along, np.interp(along, before[:, axis], after[:, axis])
        moved = end + girth * (folded - start)
        if axis == 1:  # the middle of the body stays there, however far apart the hips move
            moved[..., 0] -= (end - girth * start)[..., 0] * np.exp(-((folded[..., 0] / 0.03) ** 2))
        return moved

    folded, foot = np.concatenate([np.abs(points[..., :1]), points[..., 1:]], axis=-1), foot_scale(shape, side)
    hip = (0.5 * legs + 0.5 * trunk) if legs > trunk else (0.3 * legs + 0.7 * trunk)
    girths = {
        "sole": foot,
        "ankle": foot,
        "knee": legs,
        "thigh": legs,
        "hip": hip,
        "waist": trunk * (hip / shape.girth) ** 0.3,
    }
    upright = chain(folded, 1, girths | {"breastbone": trunk, "neck": (head + trunk) / 2, "crown": head})
    # The ribs widen out to the shoulder, and there the trunk swells or tapers to meet the arm.
    (x, y, _), (width, height, _), reach = folded.T, old["shoulder"], folded - old["shoulder"]
    ribs = ramp(y / height, -0.3, 1.0) * ramp(y - height, 0.11, 0.0) * np.sin(np.pi / 2 * (x / width).clip(0, 1))
    upright[:, 0] += (new["shoulder"][0] - inset - trunk * width) * ribs
    upright += (arms - trunk) / 2 * reach * ramp(np.linalg.norm(reach, axis=1, keepdims=True), 0.22, 0.04)
    girths = {"shoulder": (arms + trunk) / 2, "biceps": arms, "elbow": arms, "wrist": arms, "fingers": arms}
    outwards = chain(folded, 0, girths) + np.outer(ramp(x, old["elbow"][0], width), (drop, -inset, 0))
    share = (skin.weights * np.isin(skin.bones, [both(part) for part in _ARM])).sum(axis=1, keepdims=True)
    warped = upright + share * (outwards - upright)
    warped[..., 0] *= np.where(points[..., 0] < 0, -1, 1)
    return warped


def character_shape(character: Character) -> BodyShape:
    """The avatar body whose limbs and trunk are as long as a rigged character's, as nearly as a person's can be."""
    model = shipped_avatar()

    def lengths(joints: np.ndarray) -> np.ndarray:
        return np.array([np.linalg.norm(joints[JOINT_INDEX[a]] - joints[JOINT_INDEX[b]]) for a, b in _MATCHED])

    wanted, average = lengths(character.joints), lengths(model.joints())
    size = wanted.sum() / average.sum()
    wanted *= np.clip(size, 0.88, 1.12) / size  # a giant or a doll is simulated at a person's size

    def misfit(code: np.ndarray) -> np.ndarray:
        return np.append((lengths(model.decode_skeletons(code[None])[0]) - wanted) / 0.01, code)

    code = least_squares(misfit, np.zeros(SKELETON_SIZE), 4).clip(-3, 3)
    return BodyShape.from_avatar(model, np.pad(code, (0, SURFACE_SIZE)))


@lru_cache(maxsize=64)
def character_skin(character: Character, shape: BodyShape) -> Painted:
    """A rigged character with its own proportions and colours, at the size that puts its hips at the body's.

    Its limbs are as unequal as the body's, or one foot would miss the floor.
    """
    hips = character.joints[both("hip")].mean(axis=0)
    scale = LEG_HEIGHT * shape.legs / (hips[1] - character.vertices[:, 1].min())
    vertices, joints = ((character.vertices - hips) * scale).astype(np.float32), (character.joints - hips) * scale
    joints[0] = 0
    for parts, scales in ((_LEG, shape.leg_scales), (_ARM, shape.arm_scales)):
        limbs = np.transpose([both(part) for part in parts])
        for limb, growth in zip(limbs, np.divide(scales, np.mean(scales)) - 1, strict=True):
            share = (character.weights * np.isin(character.bones, limb)).sum(axis=1, keepdims=True)
            vertices += growth * share * (vertices - joints[limb[0]])
            joints[limb] += growth * (joints[limb] - joints[limb[0]])
    return Painted(
        vertices, character.normals, character.faces, joints, character.bones, character.weights, character.colours
    )
