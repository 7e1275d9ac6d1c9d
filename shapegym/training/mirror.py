"""How observations and actions change when the body's left and right are swapped."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shapegym.body.anatomy import LEFT_FOOT, MIRROR_JOINTS, MIRROR_LINKS, MIRROR_SIGNS, RIGHT_FOOT
from shapegym.tasks.observation import EXTREMITIES


class Mirror(NamedTuple):
    """The mirror image of `x` is `x[..., order] * signs`."""

    order: np.ndarray
    signs: np.ndarray


def unchanged(width: int) -> Mirror:
    return Mirror(np.arange(width), np.ones(width))


def swapped_halves(width: int) -> Mirror:
    """The mirror of a symmetric network's hidden units, and of a skill latent."""
    return Mirror(np.roll(np.arange(width), width // 2), np.ones(width))


def _of_links(links: tuple[int, ...], signs: tuple[float, ...]) -> Mirror:
    opposite = np.array([links.index(MIRROR_LINKS[link]) for link in links])
    return Mirror((len(signs) * opposite[:, None] + np.arange(len(signs))).ravel(), np.tile(signs, len(links)))


ACTION = Mirror(MIRROR_JOINTS, MIRROR_SIGNS)
_VECTOR = Mirror(np.arange(3), np.array([1.0, -1.0, 1.0]))
_PAIR = Mirror(np.array([1, 0]), np.ones(2))
_BY_SUFFIX = {
    "angular_velocity": Mirror(np.arange(3), np.array([-1.0, 1.0, -1.0])),
    "joint_angles": ACTION,
    "joint_speeds": ACTION,
    "joint_targets": ACTION,
    "extremity_positions": _of_links(EXTREMITIES, (1.0, -1.0, 1.0)),
    "extremity_heights": _of_links(EXTREMITIES, (1.0,)),
    "foot_contacts": _PAIR,
}
# Blocks that hold any number of these, end to end.
_REPEATED = {
    "pelvis_axes": _VECTOR,
    "torso_axes": _VECTOR,
    "vector_list": _VECTOR,
    "vector_pairs": _of_links((LEFT_FOOT, RIGHT_FOOT), (1.0, -1.0, 1.0)),
    "number_pairs": _PAIR,
}


def of_layout(layout: Mapping[str, int]) -> Mirror:
    """The mirror of an observation. Blocks not known by name are vectors if 3 wide, and otherwise unchanged."""
    blocks = []
    for name, width in layout.items():
        known = (mirror for suffix, mirror in _BY_SUFFIX.items() if name.endswith(suffix))
        other = _VECTOR if width == 3 else (swapped_halves if name.endswith("latent") else unchanged)(width)
        units = [unit for suffix, unit in _REPEATED.items() if name.endswith(suffix)]
        blocks += units * (width // len(units[0].order)) if units else [next(known, other)]
    return joined(blocks)


def joined(blocks: Sequence[Mirror]) -> Mirror:
    """The mirror of the blocks' values laid end to end."""
    starts = np.cumsum([0, *(len(block.order) for block in blocks[:-1])])
    order = np.concatenate([start + block.order for start, block in zip(starts, blocks, strict=True)])
    return Mirror(order, np.concatenate([block.signs for block in blocks]))
