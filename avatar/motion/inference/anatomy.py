"""Which of a file's nodes is which human joint, from standard names or else from branching and proportions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations, pairwise

import numpy as np

from avatar import skeleton
from avatar.motion.capture import Node
from avatar.motion.inference.limbs import LIMB_JOINTS, SIDES, find_ends, find_limbs, handedness, last_in_place
from avatar.motion.inference.names import named_joints
from avatar.motion.inference.proportions import inhuman_limbs, misplaced_joint
from avatar.motion.inference.tree import Tree


@dataclass(frozen=True)
class Anatomy:
    """`nodes` gives the node for each of our joints that the file has, and perhaps for the "crown" of the head."""

    nodes: dict[str, int]
    #: The names put left where the geometry of a right-handed file has right.
    left_handed: bool


def identify(nodes: Sequence[Node], positions: np.ndarray, joint_map: Mapping[str, str] | None) -> Anatomy:
    """Find the human joints among `nodes`, given their `positions` (N, n, 3) in some frames and any known joints.

    The `joint_map` wins over standard names, and those win over the search, provided that they give a human's limbs.
    """
    tree = Tree(nodes, positions)
    found = given = _look_up(nodes, joint_map or {})
    limbs = {f"{side}_{joint}" for joints in LIMB_JOINTS.values() for joint in joints for side in SIDES}
    if not limbs <= set(given):
        found = next(_named_limbs(tree), {}) or find_limbs(tree)
        found |= last_in_place(tree, found) | given
    if fault := misplaced_joint(tree, found):
        raise ValueError(f"joint map: {fault} in the skeleton")
    if not limbs <= set(given) and (fault := inhuman_limbs(tree, found)):
        raise ValueError(f"skeleton: not a humanoid: {fault}; if it is one, pass a joint map of all its limbs")
    found = find_ends(tree, found) | _find_trunk(tree, found) | found
    return Anatomy(found, handedness(tree, found) < -0.25)


def _named_limbs(tree: Tree) -> Iterator[dict[str, int]]:
    """The sets of standard names that the geometry bears out. A head or toe that hangs elsewhere is left out."""
    for found in named_joints(tree.nodes):
        if misplaced_joint(tree, found) or inhuman_limbs(tree, found):
            continue
        hips, shoulders = (tree.direction(found[f"right_{j}"], found[f"left_{j}"]) for j in ("hip", "shoulder"))
        if np.vecdot(hips, shoulders).mean() > 0:
            above = {f"{side}_foot": found[f"{side}_ankle"] for side in SIDES}
            above["head"] = tree.fork(found["left_shoulder"], found["right_shoulder"])
            yield {
                joint: node
                for joint, node in found.items()
                if joint not in above or (above[joint] in tree.ancestry(node) and tree.distance(above[joint], node))
            }


def _look_up(nodes: Sequence[Node], joint_map: Mapping[str, str]) -> dict[str, int]:
    index = {node.name.lower(): number for number, node in enumerate(nodes) if node.name}
    for ours, theirs in joint_map.items():
        if ours not in skeleton.JOINT_INDEX:
            raise ValueError(f"joint map: {ours!r} is not one of {', '.join(skeleton.JOINT_NAMES)}")
        if theirs.lower() not in index:
            close = [nodes[index[name]].name for name in get_close_matches(theirs.lower(), index, n=5, cutoff=0)]
            raise ValueError(f"joint map: the file has no joint {theirs!r}; the nearest are {', '.join(close)}")
    return {ours: index[theirs.lower()] for ours, theirs in joint_map.items()}


def _find_trunk(tree: Tree, found: Mapping[str, int]) -> dict[str, int]:
    pelvis = found.get("pelvis", tree.fork(found["left_hip"], found["right_hip"]))
    fork = tree.fork(found["left_shoulder"], found["right_shoulder"])
    trunk = {"pelvis": pelvis}
    for side in SIDES:
        if collar := tree.between(fork, found[f"{side}_shoulder"])[:-1]:
            trunk[f"{side}_collar"] = collar[0]
    hips, shoulders = (sum(tree.positions[found[f"{side}_{j}"]] for side in SIDES) / 2 for j in ("hip", "shoulder"))
    rise = shoulders - hips
    if not np.vecdot(rise, rise).all() or not tree.distance(found["left_hip"], found["right_hip"]):
        raise ValueError("skeleton: not a humanoid: its hips coincide with each other or with its shoulders")

    def height(node: int) -> float:
        """0 at the hips and 1 at the shoulders."""
        return float((np.vecdot(tree.positions[node] - hips, rise) / np.vecdot(rise, rise)).mean())

    arms = {node for side in SIDES for node in tree.ancestry(found[f"{side}_shoulder"])}
    spine, upper = tree.between(pelvis, fork), []
    if "head" in found:
        upper = tree.between(fork, found["head"]) or [fork]
    elif branches := [tree.chain(child) for child in tree.children[fork] if child not in arms]:
        upper = max(branches, key=lambda way: height(way[-1]) + any(tree.hinted(node, "head") for node in way))
        upper = [node for node in upper if tree.nodes[node].name]
    if len(spine) > 1 and tree.hinted(fork, "neck"):  # 3ds Max's Biped hangs the collars on the neck.
        upper.insert(0, spine.pop())
    if upper:
        faces = [node for node in upper if len(tree.children[node]) > 1][:1]
        signs = {node: 2 * tree.hinted(node, "head") + (node in faces) - abs(height(node) - 1.33) for node in upper}
        trunk["head"] = found.get("head", max(upper, key=lambda node: signs[node] - 0.3 * (node == upper[0])))
        if len(crown := tree.children[trunk["head"]]) == 1 and tree.length[crown[0]] > 0:
            trunk["crown"] = crown[0]
        necks = upper[: upper.index(trunk["head"])]
        if necks:
            trunk["neck"] = next((node for node in necks if tree.length[node] > 0), necks[0])

    # Of nodes in one place, the last carries the rotations of all. The chest must be kept, as it carries the arms.
    spine = [node for node, below in pairwise(spine) if tree.length[below] > 0] + spine[-1:]
    usual = {"spine1": 0.3, "spine2": 0.55, "spine3": 0.7}
    kept = min(len(spine), 3)
    choices = [
        dict(zip(names, (*lower, spine[-1]), strict=True))
        for lower in combinations(spine[:-1], max(kept - 1, 0))
        for names in combinations(usual, kept)
        if spine
    ]
    heights = {node: height(node) for node in spine}
    return trunk | min(
        choices, key=lambda way: sum((heights[way[name]] - usual[name]) ** 2 for name in way), default={}
    )
