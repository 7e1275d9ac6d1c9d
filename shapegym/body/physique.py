"""An avatar's skeleton and field as the humanoid's links."""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from avatar.skeleton import JOINT_INDEX, MIRROR
from shapegym.body import solids as base_body
from shapegym.body.anatomy import SIDES
from shapegym.body.solids import Link, Solid

if TYPE_CHECKING:
    from avatar.runtime.model import Avatar

FROM_AVATAR = [2, 0, 1]  # our forward, left and up are the avatar's Z, X and Y
#: The avatar's parts that each link carries. The first is the joint that the link turns about.
PARTS = {
    "pelvis": ("pelvis",),
    "torso": ("spine1", "spine2", "spine3", "left_collar", "right_collar"),
    "head": ("neck", "head"),
    "upper_arm": ("left_shoulder", "right_shoulder"),
    "forearm": ("left_elbow", "right_elbow"),
    "hand": ("left_hand", "right_hand", "left_wrist", "right_wrist"),
    "thigh": ("left_hip", "right_hip"),
    "shin": ("left_knee", "right_knee"),
    "foot": ("left_ankle", "right_ankle", "left_foot", "right_foot"),
}
_DENSITY = 1000.0  # as `Avatar.measure` weighs a body
_CELL = 0.025
_MARGIN = np.array([0.36, 0.22, 0.3])  # no skin is this far outside the box of the joints
_BASE_FOOT = 0.258  # from heel to toe, on the avatar whose feet get the base body's box
_ARM_SLOPE = 0.12  # how far a standing body's arm moves outwards for each metre that it hangs
_GAP, _SHOULDER_ROOM, _THINNEST = 0.012, 0.015, 0.045


@dataclass(frozen=True)
class _Flesh:
    """Cells of the T-posed body in our frame, from between the hips, with the right side folded onto the left."""

    points: np.ndarray  # (N, 3)
    distances: np.ndarray  # (N,)
    parts: np.ndarray  # (N,)

    def where(self, chosen: np.ndarray) -> "_Flesh":
        return _Flesh(self.points[chosen], self.distances[chosen], self.parts[chosen])

    def of(self, *links: str) -> "_Flesh":
        return self.where(np.isin(self.parts, [JOINT_INDEX[part] for link in links for part in PARTS[link]]))

    @property
    def volumes(self) -> np.ndarray:
        return np.clip(0.5 - self.distances / _CELL, 0, 1) * _CELL**3

    @property
    def volume(self) -> float:
        return float(self.volumes.sum())

    @property
    def forward(self) -> float:
        """How far ahead of the hips the centre of mass is."""
        return float(self.volumes @ self.points[:, 0] / self.volume)

    def span(self, axis: int) -> tuple[float, float]:
        """The surface's lowest and highest coordinate."""
        near = self.where(np.abs(self.distances) < _CELL)
        return (near.points[:, axis] + near.distances).min(), (near.points[:, axis] - near.distances).max()

    def section(self, height: float) -> tuple[float, float]:
        """Half the depth and half the width of the ellipse that is most like the slice at `height`."""
        weights = self.volumes * np.exp(-(((self.points[:, 2] - height) / 0.04) ** 2))
        forward, left = self.points[:, :2].T
        forward = forward - np.average(forward, weights=weights)
        return 2 * np.average(forward**2, weights=weights) ** 0.5, 2 * np.average(left**2, weights=weights) ** 0.5


def _flesh(model: "Avatar", shape: np.ndarray, joints: np.ndarray, origin: np.ndarray) -> _Flesh:
    """Cells twice the size come first, and only those that hold some of the body are divided."""
    low, high = joints.min(axis=0) - _MARGIN, joints.max(axis=0) + _MARGIN
    axes = (np.arange(start, end, 2 * _CELL) for start, end in zip(low, high, strict=True))
    coarse = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    back = np.argsort(FROM_AVATAR)
    coarse = coarse[model.sdf((coarse + origin)[:, back], shape) < 1.4 * _CELL]
    points = (coarse[:, None] + _CELL * np.array(list(product((-0.5, 0.5), repeat=3)))).reshape(-1, 3)
    distances, parts = model.query((points + origin)[:, back], shape)
    points[:, 1] = np.abs(points[:, 1])
    return _Flesh(points, distances.astype(float), parts)


def measure_links(model: "Avatar", shape: np.ndarray) -> tuple[float, float, tuple[Link, ...]]:
    """The scales of the legs and of the arms, and the 15 links, of the avatar `shape` (96,).

    Each link weighs what its parts of the field do. Its solid is as thick as they are, except where flesh would
    give way: between a hanging arm and the hip, between the thighs, and between the belly and a raised thigh.
    """
    joints = model.joints(shape)[:, FROM_AVATAR]
    joints = (joints + joints[list(MIRROR)] * (1, -1, 1)) / 2
    origin = joints[JOINT_INDEX["left_hip"]] * (1, 0, 1)
    joints -= origin
    if not 0.5 < np.ptp(joints, axis=0).max() < 3:
        raise ValueError("This shape is no human's; its values should be within about 3")
    flesh = _flesh(model, shape, joints, origin)
    own = {link: flesh.of(link) for link in PARTS}
    for link, part in own.items():
        if not part.volume > 0:
            raise ValueError(f"This shape has no {link}; its values should be within about 3")
    at = {link: joints[JOINT_INDEX[parts[0]]] for link, parts in PARTS.items()}
    sole, crown = flesh.span(2)

    def between(first: str, second: str) -> float:
        return float(np.linalg.norm(at[second] - at[first]))

    # The ankle's height follows the legs' scale, as on every other body, and the shin takes up the difference.
    leg = between("thigh", "shin") + between("shin", "foot") + at["foot"][2] - sole
    legs = leg / base_body.LEG_HEIGHT
    lengths = {"thigh": between("thigh", "shin"), "upper_arm": between("upper_arm", "forearm")}
    lengths |= {"shin": leg - base_body.ANKLE_HEIGHT * legs - lengths["thigh"], "forearm": between("forearm", "hand")}
    arms = (lengths["upper_arm"] + lengths["forearm"]) / (base_body.UPPER_ARM + base_body.FOREARM)
    radii = {link: (own[link].volume / 2 / (np.pi * length)) ** 0.5 for link, length in lengths.items()}
    radii["hand"] = (own["hand"].volume / 2 * 3 / (4 * np.pi)) ** (1 / 3) * 0.9

    hip, shoulder = at["thigh"][1], at["upper_arm"].copy()
    inset = max(radii["forearm"], radii["hand"]) + _GAP
    shoulder[1] = max(shoulder[1] + _SHOULDER_ROOM, hip + _THINNEST + inset - _ARM_SLOPE * shoulder[2])

    def room(height: float) -> float:
        """How far out the body can reach at `height` and leave the arm hanging free."""
        return float(shoulder[1] + _ARM_SLOPE * (shoulder[2] - height) - inset)

    radii["thigh"] = min(0.9 * radii["thigh"], hip - 1.5 * _GAP, room(0) - hip)
    radii["shin"] = min(radii["shin"], hip - 1.5 * _GAP)
    limbs = {link: _bone(link, lengths[link], radii[link]) for link in lengths}
    limbs["hand"] = Solid("sphere", (radii["hand"],), (0, 0, 0))
    foot, box = np.ptp(own["foot"].span(0)) / _BASE_FOOT, base_body.LIMB_SOLIDS["foot"]
    size = (box.size[0] * foot, min(box.size[1] * foot, hip - _GAP), box.size[2] * legs)
    limbs["foot"] = Solid("box", size, (box.centre[0] * foot, 0, box.centre[2] * legs))
    solids: dict[str, tuple[Solid, ...]]
    solids = {link: (solid.weighing(_DENSITY * own[link].volume / 2),) for link, solid in limbs.items()}

    trunk, waist = flesh.of("pelvis", "torso", "thigh"), at["torso"]

    def across(link: str, height: float, thickest: float, part: _Flesh) -> Solid:
        depth, width = trunk.section(height)
        width = min(width, room(height))
        radius = min(depth, thickest, width - 0.005)
        x, _, z = (own[link].forward, 0, height) - at[link]
        return Solid("capsule", (radius, width - radius), (x, 0, z), base_body.ACROSS, _DENSITY * part.volume)

    at["pelvis"] = np.zeros(3)
    belly, chest = 0.44 * shoulder[2], 0.8 * shoulder[2]
    lower = own["torso"].points[:, 2] < (belly + chest) / 2
    solids["pelvis"] = (across("pelvis", 0.07 * shoulder[2], 0.24 * shoulder[2], own["pelvis"]),)
    solids["torso"] = (
        across("torso", belly, 0.24 * shoulder[2], own["torso"].where(lower)),
        across("torso", chest, 0.3 * shoulder[2], own["torso"].where(~lower)),
    )
    skull = 0.93 * (own["head"].volume * 3 / (4 * np.pi)) ** (1 / 3)
    x, _, z = (own["head"].forward, 0, crown - skull) - at["head"]
    solids["head"] = (Solid("sphere", (skull,), (x, 0, z), mass=_DENSITY * own["head"].volume),)

    links = [
        Link("pelvis", None, (0, 0, 0), solids["pelvis"]),
        Link("torso", "pelvis", tuple(waist), solids["torso"]),
        Link("head", "torso", tuple(at["head"] - waist), solids["head"]),
    ]
    chains = (
        ("torso", shoulder - waist, ("upper_arm", "forearm", "hand")),
        ("pelvis", at["thigh"], ("thigh", "shin", "foot")),
    )
    for (root, start, chain), side in product(chains, SIDES):
        parent, offset = root, tuple(start * (1, 1 if side == "left" else -1, 1))
        for part in chain:
            links.append(Link(f"{side}_{part}", parent, offset, solids[part]))
            parent, offset = f"{side}_{part}", (0.0, 0.0, -lengths.get(part, 0.0))
    return float(legs), float(arms), tuple(links)


def _bone(link: str, length: float, radius: float) -> Solid:
    """A capsule that covers the same share of its link as the base body's does."""
    base = base_body.LIMB_SOLIDS[link]
    scale = length / getattr(base_body, link.upper())
    return Solid("capsule", (radius, max(sum(base.size) * scale - radius, 0.01)), (0, 0, base.centre[2] * scale))
