"""Where a shape's links sit, and the solids they are made of. Lengths are in metres."""

from dataclasses import replace
from functools import lru_cache

from shapegym.body.anatomy import SIDES
from shapegym.body.shape import BodyShape
from shapegym.body.solids import (
    ARM_RADIUS,
    CHEST_HALF_WIDTH,
    DENSITY,
    FOREARM,
    HAND_RADIUS,
    LEG_HEIGHT,
    LIMB_SOLIDS,
    SHIN,
    SHOULDER,
    THIGH,
    THIGH_RADIUS,
    TRUNK,
    UPPER_ARM,
    WAIST,
    Link,
    Solid,
)

_GAP = 0.01
_LAP = 0.06  # how far above the hips the belly of a short, thick trunk ends, to leave the thighs room


@lru_cache(maxsize=16)  # building one body asks several times
def links(shape: BodyShape) -> tuple[Link, ...]:
    """The 15 links of `shape`, in the order of `LINKS`."""
    if shape.physique is not None:
        return shape.physique.links
    legs, arms, torso, girth = max(shape.leg_scales), max(shape.arm_scales), shape.torso, shape.girth
    hip = max(0.085 * girth, THIGH_RADIUS * legs * girth + 2 * _GAP)
    beside_chest = CHEST_HALF_WIDTH * girth + ARM_RADIUS * arms * girth + _GAP
    beside_thigh = hip + THIGH_RADIUS * legs * girth + HAND_RADIUS * arms * girth + _GAP
    # Only arms that hang as low as the thighs need to clear them.
    overlap = min(1.0, max(0.0, 1 + ((UPPER_ARM + FOREARM) * arms - SHOULDER * torso) / 0.2))
    shoulder = beside_chest + overlap * max(0.0, beside_thigh - beside_chest)
    arm, leg = {"upper_arm": UPPER_ARM, "forearm": FOREARM, "hand": 0.0}, {"thigh": THIGH, "shin": SHIN, "foot": 0.0}
    limbs = (
        ("torso", shoulder, (SHOULDER - WAIST) * torso, shape.arm_scales, arm),
        ("pelvis", hip, 0.0, shape.leg_scales, leg),
    )
    result = _trunk(torso, girth)
    for root, width, height, scales, lengths in limbs:
        for side, sign, scale in zip(SIDES, (1, -1), scales, strict=True):
            parent, offset = root, (0.0, sign * width, height)
            for part, length in lengths.items():
                solid = _thickened(LIMB_SOLIDS[part], girth).scaled(scale)
                result.append(Link(f"{side}_{part}", parent, offset, (solid,)))
                parent, offset = f"{side}_{part}", (0.0, 0.0, -length * scale)
    return tuple(result)


def _trunk(torso: float, girth: float) -> list[Link]:
    """The pelvis, the torso and the head. Girth leaves the crown where it is."""

    def stretched(link: Link) -> Link:
        rise, solids = link.offset[2] * torso, []
        for solid in link.solids:
            radius, half_width = (girth * size for size in solid.size)
            height = solid.centre[2] * torso
            if link.parent:
                if solid is link.solids[-1]:  # the top of the chest stays by the shoulders
                    height += solid.size[0] * (torso - girth)
                height = max(height, radius + _LAP - rise)
            # A capsule stands for a slice of the trunk, whose height goes with `torso` and not with its radius.
            weight = 0.0 if torso == girth else DENSITY * solid.volume * torso * girth**2
            solids.append(Solid(solid.kind, (radius, half_width), (0, 0, height), solid.axis, weight))
        return Link(link.name, link.parent, (0, 0, rise), tuple(solids))

    *below, head = TRUNK
    (skull,) = head.solids
    (radius,), (x, y, z) = skull.size, skull.centre
    skull = Solid(skull.kind, (radius * girth,), (x, y, z - radius * (girth - 1)))
    return [*map(stretched, below), Link(head.name, head.parent, (0, 0, head.offset[2] * torso), (skull,))]


def _thickened(solid: Solid, girth: float) -> Solid:
    """A limb's solid, thicker by `girth`. A capsule keeps its tips where they are, and a foot its sole and length."""
    if girth == 1:
        return solid
    if solid.kind == "box":
        (length, width, height), (x, y, z) = solid.size, solid.centre
        return Solid("box", (length, width * girth, height * girth), (x, y, z + height * (girth - 1)))
    radius, *half_length = solid.size
    return replace(solid, size=(radius * girth, *(max(half - radius * (girth - 1), _GAP) for half in half_length)))


def mass(shape: BodyShape) -> float:
    return sum(solid.mass or DENSITY * solid.volume for link in links(shape) for solid in link.solids)


def hip_height(shape: BodyShape) -> float:
    """On the shorter leg, held straight."""
    return LEG_HEIGHT * min(shape.leg_scales)


@lru_cache(maxsize=1024)  # some tasks ask at every reset
def stature(shape: BodyShape) -> float:
    """From the soles to the crown, with the shorter leg straight."""
    _, torso, head = links(shape)[:3]
    (skull,) = head.solids
    return hip_height(shape) + torso.offset[2] + head.offset[2] + skull.centre[2] + skull.size[0]
