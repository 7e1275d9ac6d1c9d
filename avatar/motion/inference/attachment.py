"""Which bone carries which, in rigs whose tree does not say: feet that follow IK targets, or Rigify's loose limbs."""

import re
from collections.abc import Sequence

import numpy as np

from avatar.skeleton import rotate

_RIGID = 0.03  # of a limb bone's length: how far a joint may wander in the frame of the bone that carries it


def reattach(
    names: Sequence[str], parents: Sequence[int], positions: np.ndarray, rotations: np.ndarray, limb: float
) -> dict[int, int]:
    """Maps each node, after its parent, to that parent, once every loose node hangs from the nearest that carries it.

    `positions` (N + 1, n, 3) and `rotations` (N + 1, n, 3, 3) are from some frames, with the world's own last.
    A node is loose if it slides about on its parent, or if it is one of two feet with the same parent.
    """
    above = list(parents)

    def wander(points: np.ndarray, frames: int | slice) -> np.ndarray:
        return np.ptp(rotate(rotations[frames].mT, points - positions[frames]), axis=-2).max(axis=-1) / limb

    def is_below(node: int, other: int) -> bool:
        while node not in (other, -1):
            node = above[node]
        return node == other

    feet = [node for node, name in enumerate(names) if re.search("foot|ankle", name.lower())]
    for node in reversed(range(len(parents))):
        parent = parents[node]
        slides = wander(positions[node], parent) > _RIGID
        if not slides and not (node in feet and sum(parents[foot] == parent for foot in feet) > 1):
            continue
        carries = wander(positions[node], slice(-1)) < _RIGID
        if not slides:  # a planted foot is as still as anything else that does not move
            carries &= wander(positions[:-1], parent) > 0.05 * _RIGID
        distances = np.linalg.norm(positions[:-1] - positions[node], axis=-1).mean(axis=1)
        nearest = (int(each) for each in np.argsort(distances, kind="stable") if carries[each] and names[each])
        above[node] = next((each for each in nearest if not is_below(each, node)), parent)

    tree: dict[int, int] = {}
    while len(tree) < len(above):
        for node, parent in enumerate(above):
            if parent < 0 or parent in tree:
                tree.setdefault(node, parent)
    return tree
