"""The names that well-known skeletons give to their joints."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from avatar.motion.capture import Node

_JOINTS = ("hip", "knee", "ankle", "shoulder", "elbow", "wrist", "foot")
#: Each convention's names for `_JOINTS`, without side, case or punctuation. A skeleton may lack the last.
_CONVENTIONS = {
    "Mixamo": "upleg leg foot arm forearm hand toebase",
    "Unreal": "thigh calf foot upperarm lowerarm hand ball",
    "SMPL": "hip knee ankle shoulder elbow wrist foot",
    "Biped": "thigh calf foot upperarm forearm hand toe0",
    "Unity and VRM": "upperleg lowerleg foot upperarm lowerarm hand toes",
    "Rigify": "thigh shin foot upperarm forearm hand toe",
}
_SIDE_MARKS = ("{side}{name}", "{side[0]}{name}", "{name}{side}", "{name}{side[0]}")


def named_joints(nodes: Sequence[Node]) -> Iterator[dict[str, int]]:
    """Each set of nodes that names all four limbs by one convention, under one prefix such as "mixamorig:".

    Only the whole set tells what a name means: LeftShoulder is Mixamo's collar and SMPL's upper arm.
    """
    index: dict[str, int] = {}
    for number, node in enumerate(nodes):
        index.setdefault(re.sub(r"[\W_]", "", node.name.lower()), number)
    for convention, mark in product(_CONVENTIONS.values(), _SIDE_MARKS):
        names = {
            f"{side}_{joint}": mark.format(side=side, name=name)
            for side in ("left", "right")
            for joint, name in zip(_JOINTS, convention.split(), strict=True)
        }
        for prefix in [name.removesuffix(names["left_knee"]) for name in index if name.endswith(names["left_knee"])]:
            found = {joint: index[prefix + name] for joint, name in names.items() if prefix + name in index}
            if all(joint in found or joint.endswith("foot") for joint in names):
                head = index.get(f"{prefix}head", index.get("head"))
                yield found if head is None else found | {"head": head}
