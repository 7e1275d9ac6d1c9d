"""A character's own bones matched to our 24 joints, and brought into our T-pose."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from avatar.gltf.bind_pose import bind_pose
from avatar.gltf.scene import Piece, Scene
from avatar.motion.capture import Node
from avatar.motion.clip import AVERAGE_JOINTS
from avatar.motion.inference.anatomy import identify
from avatar.motion.inference.limbs import SIDES
from avatar.motion.inference.placement import LEG_LENGTH, find_unit
from avatar.motion.inference.proportions import check_t_pose
from avatar.motion.inference.rest_pose import SPINE, Samples, find_frames, upright_frame
from avatar.motion.inference.vrm import humanoid_bones
from avatar.skeleton import JOINT_INDEX, JOINT_NAMES, MIRROR, NUM_JOINTS, PARENTS, rotate, unit


@dataclass(frozen=True, eq=False)
class Rig:
    """Every bone is carried rigidly by one of our joints. Positions are in the T-pose, in metres from the pelvis."""

    bones: dict[str, int]  #: The node of each of our joints that the character has.
    carriers: dict[int, int]  #: The joint that carries each node. Nodes that are absent never move.
    joints: np.ndarray  #: (24, 3)
    world: np.ndarray  #: (N, 4, 4) the carried nodes' matrices.
    unit: float  #: Metres in one of the file's units.


def match_rig(scene: Scene, pieces: Sequence[Piece], joint_map: Mapping[str, str] | None) -> Rig:
    """For the skeleton that moves `pieces`. The `joint_map` wins over a VRM file's own, and both over the search."""
    rest, declared = bind_pose(scene), humanoid_bones(scene.glb)
    origins = rest[:, :3, 3]
    tree, tails = _deforming_tree(scene, pieces, rest, declared.values())
    order = list(tree)
    numbers = {index: number for number, index in enumerate(order)}
    names = {index: scene.name(index) for index in tree}
    uses = Counter(name.lower() for name in names.values())  # VRM names its bones by number, so names may repeat
    names |= {index: f"node {index}" for index in declared.values() if uses[names[index].lower()] > 1}
    given = dict(joint_map or {})
    taken = {name.lower() for name in given.values()}
    given = {joint: names[index] for joint, index in declared.items() if names[index].lower() not in taken} | given
    nodes = [Node(names[index], numbers.get(parent, -1), np.zeros(3)) for index, parent in tree.items()]
    # Where a last bone's skin lies says which way toes point, and so tells left from right in a rig without names.
    tips = [index for index in order if index not in tree.values()]
    nodes += [Node("", numbers[index], np.zeros(3)) for index in tips]
    anatomy = identify(nodes, np.vstack([origins[order], _tip_ends(tree, tips, origins, tails)])[:, None], given)
    if any(anatomy.nodes[f"{side}_{joint}"] >= len(order) for side in SIDES for joint in ("wrist", "ankle")):
        raise ValueError("skeleton: not a humanoid: each arm and leg needs three bones")
    claimed = {anatomy.nodes[joint] for joint in given}
    sides = MIRROR if anatomy.left_handed else range(NUM_JOINTS)
    bones = {
        JOINT_NAMES[sides[JOINT_INDEX[name]]]: order[node]
        for name, node in anatomy.nodes.items()
        if name != "crown" and node < len(order) and (name in given or node not in claimed)
    }
    skull = tree.get(bones.get("head", -1), -1)
    if skull in tree and skull not in bones.values() and np.allclose(origins[skull], origins[bones["head"]], atol=1e-4):
        bones["head"] = skull  # the search found a face bone, which starts where the head does
    if back := [name for name in SPINE[1:4] if name in bones]:  # whichever bone holds the arms must turn as our chest
        bones["spine3"] = bones.pop(back[-1])

    samples = Samples(
        {name: origins[node, None] for name, node in bones.items()}, dict.fromkeys(bones, np.eye(3)[None])
    )
    standing, leg = upright_frame(samples), samples.leg_length()
    # Limbs are straightened. The trunk keeps the posture that it was modelled in.
    frames = find_frames(samples, standing) | dict.fromkeys((*SPINE, "left_collar", "right_collar"), standing)
    metres = find_unit(leg, 1.0)[0]
    rise = (AVERAGE_JOINTS[0, 1] - AVERAGE_JOINTS[1, 1]) * leg / LEG_LENGTH
    known = {JOINT_INDEX[name]: origins[node] for name, node in bones.items()}
    known[0] = samples.centre("hip")[0] + standing[:, 1] * rise
    for joint in reversed(range(NUM_JOINTS)):  # a missing joint goes where its child is, so that no bone stretches
        if joint in known:
            known.setdefault(PARENTS[joint], known[joint])
    joints, moves = np.zeros((NUM_JOINTS, 3)), np.tile(np.eye(4), (NUM_JOINTS, 1, 1))
    for joint, (name, parent) in enumerate(zip(JOINT_NAMES, PARENTS, strict=True)):
        place = known.setdefault(joint, known[max(parent, 0)])
        if joint:
            joints[joint] = moves[parent, :3] @ np.append(place, 1)
        moves[joint, :3, :3] = metres * frames[name].T if name in frames else moves[parent, :3, :3]
        moves[joint, :3, 3] = joints[joint] - rotate(moves[joint, :3, :3], place)
    check_t_pose(joints)

    # Our hand joint stands for one knuckle of several, so fingers keep their pose on the wrist.
    bones = {name: node for name, node in bones.items() if name not in [f"{side}_hand" for side in SIDES]}
    carriers = {node: JOINT_INDEX[name] for name, node in bones.items()}
    for index, parent in tree.items():
        carrier = carriers.get(parent, 0)
        if parent != scene.parents[index] and JOINT_NAMES[carrier] == "neck":  # a loose jaw is nearest to the neck
            carrier = JOINT_INDEX["head"]
        carriers.setdefault(index, carrier)
    return Rig(bones, carriers, joints, moves[[carriers.get(index, 0) for index in range(len(rest))]] @ rest, metres)


def _tip_ends(tree: dict[int, int], tips: list[int], heads: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """(len(tips), 3) their `tails`, drawn in if need be: skin far from a fingertip must not pass for a forearm."""
    least = 0.03 * np.ptp(heads[list(tree)], axis=0).max()
    longest = np.linalg.norm(heads[tips] - heads[[tree[tip] for tip in tips]], axis=1).clip(least)
    bones = tails[tips] - heads[tips]
    return heads[tips] + unit(bones) * np.minimum(np.linalg.norm(bones, axis=1), longest)[:, None]


def _deforming_tree(
    scene: Scene, pieces: Sequence[Piece], rest: np.ndarray, declared: Collection[int]
) -> tuple[dict[int, int], np.ndarray]:
    """The parent of each bone that moves skin or hangs from one that does, parents first, and where bones end (N, 3).

    Rigs such as Rigify's hang each limb on control bones, or on nothing. Those limbs are joined to the nearest bone.
    A `declared` bone counts as moving skin.
    """
    sums = np.zeros((len(rest), 4))  # of position times area, and of area
    for piece in pieces:
        vertices, faces = piece.vertices(rest), piece.primitive.faces
        areas = np.linalg.norm(np.cross(*np.diff(vertices[faces], axis=1).swapaxes(0, 1)), axis=1)
        areas = np.bincount(faces.ravel(), areas.repeat(3), len(vertices))[:, None]
        sums[piece.bones] += piece.weights.T @ np.hstack([vertices * areas, areas])
    limbs: dict[int, dict[int, int]] = {}
    roots: dict[int, int] = {}
    for index, parent in scene.parents.items():
        if parent in roots or sums[index, 3] > 0 or index in declared:
            roots[index] = roots.get(parent, index)
            limbs.setdefault(roots[index], {})[index] = parent if parent in roots else -1
    if not sums[:, 3].any():
        raise ValueError("its skeleton moves no triangles")

    heads = rest[:, :3, 3]
    tails = np.where(sums[:, 3:] > 0, 2 * sums[:, :3] / np.maximum(sums[:, 3:], 1e-300) - heads, heads)
    for index in reversed(roots):
        if scene.parents[index] in roots:
            tails[scene.parents[index]] = heads[index]
    sockets = (heads + 3 * tails) / 4
    tree = limbs.pop(max(limbs, key=lambda root: sums[list(limbs[root]), 3].sum()))
    # Outwards from the trunk, so that a collar is in place before its arm looks for it.
    for root in sorted(limbs, key=lambda root: np.linalg.norm(sockets[list(tree)] - heads[root], axis=1).min()):
        nearest = list(tree)[np.linalg.norm(sockets[list(tree)] - heads[root], axis=1).argmin()]
        tree |= limbs[root] | {root: nearest}
    return tree, tails
