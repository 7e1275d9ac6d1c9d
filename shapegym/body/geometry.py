"""Where a shape's links sit, and the solids they are made of. Lengths are in metres."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import pi, prod

from shapegym.body.anatomy import SIDES
from shapegym.body.shape import BodyShape

Vector = tuple[float, float, float]

DENSITY = 1100.0
THIGH, SHIN, ANKLE_HEIGHT = 0.40, 0.39, 0.07
UPPER_ARM, FOREARM = 0.275, 0.27  # the forearm's length runs to the centre of the hand
WAIST, SHOULDER, NECK, HEAD_TOP = 0.12, 0.49, 0.56, 0.79  # heights above the hips

_THIGH_RADIUS, _ARM_RADIUS, _HAND_RADIUS, _CHEST_HALF_WIDTH, _GAP = 0.06, 0.04, 0.042, 0.16, 0.01


@dataclass(frozen=True, order=True)
class Solid:
    """A MuJoCo primitive in its link's frame. A capsule's size is (radius, half length), along `axis`."""

    kind: str
    size: tuple[float, ...]
    centre: Vector
    axis: Vector = (0.0, 0.0, 1.0)
    mass: float = 0.0  #: In kilograms; zero leaves it to `DENSITY`.

    @property
    def volume(self) -> float:
        if self.kind == "box":
            return 8 * prod(self.size)
        radius, half_length = (*self.size, 0.0)[:2]
        return pi * radius**2 * (4 / 3 * radius + 2 * half_length)

    def weighing(self, mass: float) -> "Solid":
        return replace(self, mass=mass)

    def scaled(self, scale: float) -> "Solid":
        x, y, z = self.centre
        return Solid(self.kind, tuple(scale * s for s in self.size), (scale * x, scale * y, scale * z), self.axis)


@dataclass(frozen=True, order=True)
class Link:
    """A rigid link, whose origin is at `offset` in its parent's frame."""

    name: str
    parent: str | None
    offset: Vector
    solids: tuple[Solid, ...]


ACROSS = (0.0, 1.0, 0.0)
_TRUNK = (
    Link("pelvis", None, (0, 0, 0), (Solid("capsule", (0.09, 0.055), (0, 0, 0.03), ACROSS),)),
    Link(
        "torso",
        "pelvis",
        (0, 0, WAIST),
        (
            Solid("capsule", (0.092, 0.04), (0, 0, 0.085), ACROSS),
            Solid("capsule", (0.11, _CHEST_HALF_WIDTH - 0.11), (0, 0, 0.285), ACROSS),
        ),
    ),
    Link("head", "torso", (0, 0, NECK - WAIST), (Solid("sphere", (0.098,), (0.01, 0, HEAD_TOP - NECK - 0.098)),)),
)
LIMB_SOLIDS = {
    "upper_arm": Solid("capsule", (_ARM_RADIUS, 0.11), (0, 0, -0.125)),
    "forearm": Solid("capsule", (0.033, 0.085), (0, 0, -0.12)),
    "hand": Solid("sphere", (_HAND_RADIUS,), (0, 0, 0)),
    "thigh": Solid("capsule", (_THIGH_RADIUS, 0.15), (0, 0, -0.2)),
    "shin": Solid("capsule", (0.047, 0.155), (0, 0, -0.185)),
    "foot": Solid("box", (0.115, 0.05, 0.025), (0.04, 0, 0.025 - ANKLE_HEIGHT)),
}


@lru_cache(maxsize=16)  # building one body asks several times
def links(shape: BodyShape) -> tuple[Link, ...]:
    """The 15 links of `shape`, in the order of `LINKS`."""
    if shape.physique is not None:
        return shape.physique.links
    legs, arms = shape.legs, shape.arms
    hip = max(0.085, _THIGH_RADIUS * legs + 2 * _GAP)
    beside_chest = _CHEST_HALF_WIDTH + _ARM_RADIUS * arms + _GAP
    beside_thigh = hip + _THIGH_RADIUS * legs + _HAND_RADIUS * arms + _GAP
    # Only arms that hang as low as the thighs need to clear them.
    overlap = min(1.0, max(0.0, 1 + ((UPPER_ARM + FOREARM) * arms - SHOULDER) / 0.2))
    shoulder = beside_chest + overlap * max(0.0, beside_thigh - beside_chest)
    limbs = (
        ("torso", shoulder, SHOULDER - WAIST, arms, {"upper_arm": UPPER_ARM, "forearm": FOREARM, "hand": 0.0}),
        ("pelvis", hip, 0.0, legs, {"thigh": THIGH, "shin": SHIN, "foot": 0.0}),
    )
    result = list(_TRUNK)
    for root, width, height, scale, lengths in limbs:
        for side, sign in zip(SIDES, (1, -1), strict=True):
            parent, offset = root, (0.0, sign * width, height)
            for part, length in lengths.items():
                result.append(Link(f"{side}_{part}", parent, offset, (LIMB_SOLIDS[part].scaled(scale),)))
                parent, offset = f"{side}_{part}", (0.0, 0.0, -length * scale)
    return tuple(result)


def mass(shape: BodyShape) -> float:
    return sum(solid.mass or DENSITY * solid.volume for link in links(shape) for solid in link.solids)


def hip_height(shape: BodyShape) -> float:
    """With the legs straight."""
    return (THIGH + SHIN + ANKLE_HEIGHT) * shape.legs


def stature(shape: BodyShape) -> float:
    """From the soles to the crown, with the legs straight."""
    _, torso, head = links(shape)[:3]
    (skull,) = head.solids
    return hip_height(shape) + torso.offset[2] + head.offset[2] + skull.centre[2] + skull.size[0]
