"""The humanoid map of a VRM file, which says which node is which human bone."""

from avatar.support.glb import Glb

_TRUNK = {"hips": "pelvis", "spine": "spine1", "chest": "spine2", "upperChest": "spine3"}
_TRUNK |= {"neck": "neck", "head": "head"}
_LIMBS = {"UpperLeg": "hip", "LowerLeg": "knee", "Foot": "ankle", "Toes": "foot", "Shoulder": "collar"}
_LIMBS |= {"UpperArm": "shoulder", "LowerArm": "elbow", "Hand": "wrist", "MiddleProximal": "hand"}
_JOINTS = _TRUNK | {side + bone: f"{side}_{joint}" for side in ("left", "right") for bone, joint in _LIMBS.items()}


def humanoid_bones(glb: Glb) -> dict[str, int]:
    """The node of each of our joints that VRM 1.0, 0.x or a VRM animation declares. Other files declare none."""
    extensions = glb.document.get("extensions", {})
    if "VRMC_vrm" in extensions:
        bones = extensions["VRMC_vrm"]["humanoid"]["humanBones"]
    elif "VRMC_vrm_animation" in extensions:
        bones = extensions["VRMC_vrm_animation"].get("humanoid", {}).get("humanBones", {})
    else:
        bones = {bone["bone"]: bone for bone in extensions.get("VRM", {}).get("humanoid", {}).get("humanBones", [])}
    nodes = {joint: bones[name].get("node", -1) for name, joint in _JOINTS.items() if name in bones}
    nodes = {joint: node for joint, node in nodes.items() if node != -1}  # 0.x may list a bone that it lacks
    if not set(nodes.values()) <= set(range(len(glb.document["nodes"]))):
        raise ValueError("its humanoid map names a node that does not exist")
    return nodes
