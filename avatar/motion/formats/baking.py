"""From a scene's animation to a Capture: a skeleton whose zero pose is the file's rest pose, keyed in every frame."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from avatar.motion.capture import Capture, Node, euler_angles
from avatar.motion.clip import blocks
from avatar.motion.formats.animation import Animation
from avatar.motion.inference.attachment import reattach
from avatar.motion.inference.placement import sample_frames
from avatar.motion.inference.stored_pose import choose_rest
from avatar.skeleton import rotate, unit

#: In the name of a bone that only marks where its parent ends.
_END = re.compile(r"[\W_](end|leaf|tip)(?![a-z])|End(?![a-z])|Nub")


def bake(animation: Animation, joint_map: Mapping[str, str] | None) -> Capture:
    """Each node has six columns: its shift along X, Y and Z, and its turns about Z, X and Y."""
    times, fps = animation.frames()
    positions, rotations = animation.kinematics(times[sample_frames(len(times), 40)], fps)
    names, above = [animation.names[node] for node in animation.bones], animation.above
    given = {name.lower() for name in (joint_map or {}).values()}
    ends = {place for place, name in enumerate(names) if _END.search(name) and name.lower() not in given} - set(above)
    names = ["" if place in ends else name for place, name in enumerate(names)]
    limb = float(np.quantile(np.linalg.norm(_shifts(positions, rotations, above), axis=-1).mean(axis=1), 0.9))
    if not limb:
        raise ValueError("skeleton: not a humanoid: its bones have no length")

    tree = reattach(names, above, positions, rotations, limb)
    order = [*tree, -1]
    places = {node: place for place, node in enumerate(tree)}
    above, positions, rotations = (
        [places.get(parent, -1) for parent in tree.values()],
        positions[order],
        rotations[order],
    )
    offsets = np.median(_shifts(positions, rotations, above), axis=1)
    # Bones that start in one place must do so exactly, which single precision does not give.
    noise = 1e-3 * limb
    offsets[np.linalg.norm(offsets, axis=1) < noise] = 0
    bones = [Node(names[node], parent, offset) for node, parent, offset in zip(tree, above, offsets, strict=True)]
    tips = _tips(bones, rotations, limb)
    tip_positions = [positions[tip.parent] + rotate(rotations[tip.parent], tip.offset) for tip in tips]
    poses = {name: pose[order] for name, pose in animation.stored_poses().items()}
    rest = choose_rest(bones + tips, np.array([*positions[:-1], *tip_positions]), joint_map, **poses)

    # From here on, every node's axes are the world's when it is at rest.
    nodes = [replace(node, offset=rest[node.parent] @ node.offset) for node in bones + tips]
    offsets, values = rotate(rest[above], offsets), np.empty((len(times), len(bones), 6))
    for block in blocks(len(times)):
        positions, rotations = (array[order] for array in animation.kinematics(times[block], fps))
        rotations = rotations @ rest.mT[:, None]
        values[block, :, :3] = _shifts(positions, rotations, above).swapaxes(0, 1) - offsets
        values[block, :, 3:] = euler_angles(rotations[above].mT @ rotations[:-1]).swapaxes(0, 1)
    for place in range(len(bones)):
        slides = np.abs(values[:, place, :3]).max() > noise
        shifts = tuple((axis, 6 * place + axis) for axis in range(3) if slides)
        turns = tuple((axis, 6 * place + column) for column, axis in enumerate((2, 0, 1), start=3))
        nodes[place] = replace(nodes[place], shifts=shifts, turns=turns)
    columns = values.reshape(len(times), -1)
    return Capture(animation.format, tuple(nodes), columns, fps, animation.up, animation.unit, authored=True)


def _shifts(positions: np.ndarray, rotations: np.ndarray, parents: list[int]) -> np.ndarray:
    """(N, n, 3) where each node is in its parent's frame."""
    return rotate(rotations[parents].mT, positions[:-1] - positions[parents])


def _tips(bones: Sequence[Node], rotations: np.ndarray, limb: float) -> list[Node]:
    """The ends of the last bones, which these formats do not store. `limb` is the length of a long bone."""
    children = Counter(bone.parent for bone in bones)
    single = [bone.offset for bone in bones if children[bone.parent] == 1 and bone.offset.any()]
    directions = unit(single or [np.zeros(3)])
    axis, tips = np.median(directions, axis=0).round(), []
    for place, bone in enumerate(bones):
        if bone.name and not children[place]:
            length = min(0.8 * float(np.linalg.norm(bone.offset)), 0.3 * limb)
            if (directions @ axis > 0.99).mean() >= 0.8:  # bones all run along one axis of their own
                tips.append(Node("", place, length * axis))
            elif length < 0.3 * limb:  # a finger or a toe runs on, which cannot be said of a hand or a foot
                onward = (rotations[place].mT @ rotations[bone.parent]).mean(axis=0) @ bone.offset
                tips.append(Node("", place, length * unit(onward)))
    return tips
