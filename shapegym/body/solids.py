"""Links and solids, and those of the base body. Lengths are in metres."""

from dataclasses import dataclass, replace
from math import pi, prod

Vector = tuple[float, float, float]

DENSITY = 1100.0
THIGH, SHIN, ANKLE_HEIGHT = 0.40, 0.39, 0.07
LEG_HEIGHT = THIGH + SHIN + ANKLE_HEIGHT
UPPER_ARM, FOREARM = 0.275, 0.27  # the forearm's length runs to the centre of the hand
WAIST, SHOULDER, NECK, HEAD_TOP = 0.12, 0.49, 0.56, 0.79  # heights above the hips

THIGH_RADIUS, ARM_RADIUS, HAND_RADIUS, CHEST_HALF_WIDTH = 0.06, 0.04, 0.042, 0.16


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
TRUNK = (
    Link("pelvis", None, (0, 0, 0), (Solid("capsule", (0.09, 0.055), (0, 0, 0.03), ACROSS),)),
    Link(
        "torso",
        "pelvis",
        (0, 0, WAIST),
        (
            Solid("capsule", (0.092, 0.04), (0, 0, 0.085), ACROSS),
            Solid("capsule", (0.11, CHEST_HALF_WIDTH - 0.11), (0, 0, 0.285), ACROSS),
        ),
    ),
    Link("head", "torso", (0, 0, NECK - WAIST), (Solid("sphere", (0.098,), (0.01, 0, HEAD_TOP - NECK - 0.098)),)),
)
LIMB_SOLIDS = {
    "upper_arm": Solid("capsule", (ARM_RADIUS, 0.11), (0, 0, -0.125)),
    "forearm": Solid("capsule", (0.033, 0.085), (0, 0, -0.12)),
    "hand": Solid("sphere", (HAND_RADIUS,), (0, 0, 0)),
    "thigh": Solid("capsule", (THIGH_RADIUS, 0.15), (0, 0, -0.2)),
    "shin": Solid("capsule", (0.047, 0.155), (0, 0, -0.185)),
    "foot": Solid("box", (0.115, 0.05, 0.025), (0.04, 0, 0.025 - ANKLE_HEIGHT)),
}
