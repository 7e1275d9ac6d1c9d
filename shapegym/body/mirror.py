"""How a block of numbers changes when left and right are swapped: what a task declares in its `mirrors`.

A declared mirror repeats to fill its block, so `VECTOR` also describes several vectors laid end to end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapegym.body.anatomy import LINKS, MIRROR_JOINTS, MIRROR_LINKS, MIRROR_SIGNS


class Mirror(NamedTuple):
    """The mirror image of `x` is `x[..., order] * signs`."""

    order: np.ndarray
    signs: np.ndarray


#: A number that mirroring leaves alone, such as a height or a time.
SCALAR = Mirror(np.arange(1), np.ones(1))
#: A number that changes sign, such as a bearing or a sideways offset.
NEGATED = Mirror(np.arange(1), -np.ones(1))
#: Forward, left and up components, in the pelvis's frame or another that turns with the body.
VECTOR = Mirror(np.arange(3), np.array([1.0, -1.0, 1.0]))
#: An angular velocity or a torque, in such a frame.
ANGULAR = Mirror(np.arange(3), -VECTOR.signs)
#: A value for each of the 28 hinges.
HINGES = Mirror(MIRROR_JOINTS, MIRROR_SIGNS)


def permuted(opposites: Sequence[int] | np.ndarray, each: Mirror = SCALAR) -> Mirror:
    """Items that mirror as `each` does, of which item i trades places with item `opposites[i]`."""
    order = len(each.order) * np.asarray(opposites)[:, None] + each.order
    return Mirror(order.ravel(), np.tile(each.signs, len(opposites)))


def pair(each: Mirror = SCALAR) -> Mirror:
    """The left side's item, then the right side's."""
    return permuted((1, 0), each)


def per_link(links: Sequence[int], each: Mirror = SCALAR) -> Mirror:
    """An item for each of `links`, which are indices into `LINKS`."""
    listed = list(links)
    for link in listed:
        if MIRROR_LINKS[link] not in listed:
            raise ValueError(f"{LINKS[link]} mirrors to {LINKS[MIRROR_LINKS[link]]}, which is not among the links")
    return permuted([listed.index(MIRROR_LINKS[link]) for link in listed], each)
