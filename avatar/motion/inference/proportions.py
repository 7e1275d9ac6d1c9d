"""Whether joints form a human body. The bounds are wide enough for children and cartoons."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from avatar.motion.inference.limbs import LIMB_JOINTS, SIDES
from avatar.motion.inference.tree import Tree
from avatar.skeleton import JOINT_INDEX, both


def misplaced_joint(tree: Tree, found: Mapping[str, int]) -> str:
    """Why the limbs' nodes in `found` do not each hang from the one before, or "" if they do."""
    for side in SIDES:
        for joints in LIMB_JOINTS.values():
            for upper, lower in pairwise(f"{side}_{joint}" for joint in joints):
                if found[upper] not in tree.ancestry(found[lower]) or not tree.distance(found[upper], found[lower]):
                    return (
                        f"{lower} {tree.nodes[found[lower]].name} is not below {upper} {tree.nodes[found[upper]].name}"
                    )
    return ""


def inhuman_limbs(tree: Tree, found: Mapping[str, int]) -> str:
    """Why the limbs in `found` are no human's, whatever their pose, or "" if they could be."""
    thighs, shins, upper_arms, forearms = (
        np.array([tree.distance(found[f"{side}_{upper}"], found[f"{side}_{lower}"]) for side in SIDES])
        for joints in LIMB_JOINTS.values()
        for upper, lower in pairwise(joints)
    )
    legs, arms = thighs + shins, upper_arms + forearms
    back = tree.distance(found["left_hip"], found["left_shoulder"])
    for part, whole, ratios, least, most in (
        ("shin", "thigh", shins / thighs, 0.3, 3),
        ("forearm", "upper arm", forearms / upper_arms, 0.3, 3),
        ("left leg", "right", legs[:1] / legs[1], 0.5, 2),
        ("left arm", "right", arms[:1] / arms[1], 0.5, 2),
        ("arm", "leg", arms / legs, 0.2, 3),
        ("back", "leg", back / legs, 0.15, 4),
    ):
        for ratio in ratios:
            if not least <= ratio <= most:
                return f"its {part} is {ratio:.2g} times as long as its {whole}"
    hip, _, ankle, shoulder, _, wrist = (found[f"left_{j}"] for joints in LIMB_JOINTS.values() for j in joints)
    spine, leg, arm = tree.direction(hip, shoulder), tree.direction(hip, ankle), tree.direction(shoulder, wrist)
    if back > 0.9 * legs[0] and np.vecdot(leg, spine).mean() > -0.6 and np.vecdot(leg, arm).mean() > 0.5:
        return "it has a long back and goes on four legs"
    return ""


def check_t_pose(joints: np.ndarray) -> None:
    """Raise ValueError unless `joints` (24, 3), which should be a T-pose with Y up and left at +X, look like one."""
    hips, shoulders, head = joints[both("hip")], joints[both("shoulder")], joints[JOINT_INDEX["head"]]
    rise = shoulders.mean(axis=0) - hips.mean(axis=0)
    for fault, present in {
        "its shoulders are not above its hips": rise[1] <= 2 * abs(rise[0]),
        "its left and right arms are crossed": shoulders[0, 0] <= shoulders[1, 0],
        "its head is not above its hips": head[1] - hips[:, 1].mean() < 0.5 * rise[1],
        "its head is off to one side": abs(head[0] - hips[:, 0].mean()) > 0.5 * rise[1],
    }.items():
        if present:
            raise ValueError(f"skeleton: not a humanoid: in the T-pose {fault}; if it is one, pass a joint map")
