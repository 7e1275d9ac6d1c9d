"""Where a shape's links sit, and the solids they are made of. Lengths are in metres."""

from functools import lru_cache

from shapegym.body.anatomy import SIDES
from shapegym.body.shape import BodyShape
from shapegym.body.solids import (
    ANKLE_HEIGHT,
    ARM_RADIUS,
    CHEST_HALF_WIDTH,
    DENSITY,
    FOREARM,
    HAND_RADIUS,
    LIMB_SOLIDS,
    SHIN,
    SHOULDER,
    THIGH,
    THIGH_RADIUS,
    TRUNK,
    UPPER_ARM,
    WAIST,
    Link,
)

_GAP = 0.01


@lru_cache(maxsize=16)  # building one body asks several times
def links(shape: BodyShape) -> tuple[Link, ...]:
    """The 15 links of `shape`, in the order of `LINKS`."""
    if shape.physique is not None:
        return shape.physique.links
    legs, arms = shape.legs, shape.arms
    hip = max(0.085, THIGH_RADIUS * legs + 2 * _GAP)
    beside_chest = CHEST_HALF_WIDTH + ARM_RADIUS * arms + _GAP
    beside_thigh = hip + THIGH_RADIUS * legs + HAND_RADIUS * arms + _GAP
    # Only arms that hang as low as the thighs need to clear them.
    overlap = min(1.0, max(0.0, 1 + ((UPPER_ARM + FOREARM) * arms - SHOULDER) / 0.2))
    shoulder = beside_chest + overlap * max(0.0, beside_thigh - beside_chest)
    limbs = (
        ("torso", shoulder, SHOULDER - WAIST, arms, {"upper_arm": UPPER_ARM, "forearm": FOREARM, "hand": 0.0}),
        ("pelvis", hip, 0.0, legs, {"thigh": THIGH, "shin": SHIN, "foot": 0.0}),
    )
    result = list(TRUNK)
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
