"""Standard names against geometry, on skeletons whose proportions mislead."""

import numpy as np
import pytest

from avatar import read_motion
from avatar.motion.capture import Node
from avatar.motion.clip import AVERAGE_JOINTS
from avatar.motion.inference.anatomy import identify
from avatar.motion.inference.proportions import check_t_pose
from avatar.skeleton import JOINT_INDEX

JOINTS = ["hip", "knee", "ankle", "foot", "shoulder", "elbow", "wrist"]
#: How a side is marked, the marks, and the names of JOINTS.
NAMES = {
    "mixamo": ("mixamorig1:{side}{name}", "Left Right", "UpLeg Leg Foot ToeBase Arm ForeArm Hand"),
    "unreal": ("{name}_{side}", "l r", "thigh calf foot ball upperarm lowerarm hand"),
    "smpl": ("f_avg_{side}_{name}", "L R", "Hip Knee Ankle Foot Shoulder Elbow Wrist"),
    "biped": ("Bip001 {side} {name}", "L R", "Thigh Calf Foot Toe0 UpperArm Forearm Hand"),
    "vroid": ("J_Bip_{side}_{name}", "L R", "UpperLeg LowerLeg Foot Toes UpperArm LowerArm Hand"),
    "rigify": ("DEF-{name}.{side}", "L R", "thigh shin foot toe upper_arm forearm hand"),
}


def gorilla(convention, arm=(0.35, 0.55, 0.73, 0.92, 1.0, 1.1, 1.2), rename=None):
    """Short arms with huge hands, long feet, and an aerial above the head. Gives its nodes, positions and right map."""
    pattern, marks, names = NAMES[convention]
    chains = [(None, [("Hips", (0, 0.9, 0)), ("Chest", (0, 1.3, 0)), ("Neck", (0, 1.5, 0)), ("Head", (0, 1.6, 0))])]
    chains += [("Chest", [("Mast", (0, 1.6, -0.2)), ("Aerial", (0, 2.9, -0.2))])]
    expected = {"head": "Head"}
    for side, mark, x in zip(("left", "right"), marks.split(), (1, -1), strict=True):
        own = [pattern.format(side=mark, name=name) for name in names.split()]
        expected |= {f"{side}_{joint}": name for joint, name in zip(JOINTS, own, strict=True)}
        leg = [(x * 0.1, y, z) for y, z in ((0.85, 0), (0.45, 0.01), (0.07, 0), (0.02, 0.04), (0.02, 0.15))]
        chains += [("Hips", zip([*own[:4], f"claw{mark}"], leg, strict=True))]
        fingers = [f"digit{number}{mark}" for number in range(4)]
        chains += [("Chest", zip(own[4:] + fingers, [(x * out, 1.4, 0) for out in arm], strict=True))]
    nodes, points, index = [], [], {None: -1}
    for parent, links in chains:
        for name, point in links:
            nodes.append(Node((rename or {}).get(name, name), index[parent], np.zeros(3)))
            points.append([point])
            index[parent := name] = len(nodes) - 1
    return nodes, np.array(points, float), {joint: index[name] for joint, name in expected.items()}


@pytest.mark.parametrize("convention", NAMES)
def test_standard_names_win_over_proportions(convention):
    nodes, positions, expected = gorilla(convention)
    assert expected.items() <= identify(nodes, positions, None).nodes.items()


@pytest.mark.parametrize(
    "pairs",
    [
        [("thigh_l", "calf_l")],
        [(f"{name}_l", f"{name}_r") for name in ("upperarm", "lowerarm", "hand")],
    ],
    ids=["knee above hip", "arms exchanged"],
)
def test_names_that_the_geometry_contradicts_give_way_to_it(pairs):
    rename = dict(pairs) | {b: a for a, b in pairs}
    nodes, positions, expected = gorilla("unreal", (0.18, 0.46, 0.71, 0.78, 0.8, 0.82, 0.84), rename)
    found = identify(nodes, positions, None)
    across = -1 if found.left_handed else 1
    for joint in ("hip", "knee", "ankle", "shoulder", "elbow", "wrist"):
        place = positions[found.nodes[f"left_{joint}"], 0] * (across, 1, 1)
        np.testing.assert_array_equal(place, positions[expected[f"left_{joint}"], 0])


def test_limbs_that_no_human_has_are_refused_unless_all_are_given():
    nodes, positions, expected = gorilla("unreal", arm=(0.2, 2.2, 4.2, 4.4, 4.5, 4.6, 4.7))
    for joint_map in (None, {"head": "Head"}):
        with pytest.raises(ValueError, match="not a humanoid"):
            identify(nodes, positions, joint_map)
    whole = {joint: nodes[node].name for joint, node in expected.items()}
    assert expected.items() <= identify(nodes, positions, whole).nodes.items()


@pytest.mark.parametrize(
    ("joint", "shift", "fault"),
    [
        ("head", (0.33, 0, 0), "to one side"),
        ("head", (0, -0.8, 0), "not above"),
        ("left_shoulder", (-0.4, 0, 0), "crossed"),
    ],
)
def test_a_mangled_t_pose_is_refused(joint, shift, fault):
    joints = AVERAGE_JOINTS.copy()
    check_t_pose(joints)
    joints[JOINT_INDEX[joint]] += shift
    with pytest.raises(ValueError, match=f"not a humanoid: .*{fault}"):
        check_t_pose(joints)


def test_a_joint_map_that_mangles_the_body_is_refused(write_rig):
    with pytest.raises(ValueError, match="not a humanoid: in the T-pose its head"):
        read_motion(write_rig("xsens"), joint_map={"head": "LeftKnee"})


@pytest.mark.parametrize("anonymous", [False, True])
def test_a_long_thumb_that_starts_at_the_wrist_is_not_the_hand(write_rig, walk, anonymous):
    rig = (
        ("_l", "_r"),
        ": pelvis=pelvis spine=spine1 chest=spine3 neck=neck head=head",
        "chest: clavicle%=collar upperarm%=shoulder lowerarm%=elbow hand%=wrist tip%=hand",
        "hand%: thumb%=wrist thumb2%=~.71,1.4,.1",
        "pelvis: thigh%=hip calf%=knee foot%=ankle ball%=foot",
    )
    motion = read_motion(write_rig(rig, anonymous=anonymous))
    assert anonymous or motion.origin.joint_map["left_wrist"] == "hand_l"
    np.testing.assert_allclose(motion.joints()[:, 20:], walk.joints()[:, 20:], atol=0.01)
    np.testing.assert_allclose(motion.poses[:, 20:22], 0, atol=0.01)
