"""BVH files as other programs write them, made from one known walk, and an independent reader to check against."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from avatar.motion import Motion
from avatar.motion.clip import AVERAGE_JOINTS
from avatar.skeleton import JOINT_INDEX, PARENTS

# A rig is a list of chains: "parent: name=where ...". `where` is one of our joints, or "a>b" for a point halfway, or
# "a+" for a point beyond a. Names with % come twice, for left and right.
FINGERS = [f"%hand: %{finger}1=hand %{finger}2=hand+" for finger in ("Index", "Ring")] + ["%hand: %Thumb=wrist>hand"]
RIGS = {
    "mixamo": (
        ("mixamorig:Left", "mixamorig:Right"),
        ": Hips=pelvis Spine=spine1 Spine1=spine2 Spine2=spine3 Neck=neck Head=head HeadTop_End=head+",
        "Spine2: %Shoulder=collar %Arm=shoulder %ForeArm=elbow %hand=wrist",
        "Hips: %UpLeg=hip %Leg=knee %Foot=ankle %ToeBase=foot %Toe_End=foot+",
        *FINGERS,
    ),
    "daz": (
        ("l", "r"),
        ": hip=pelvis abdomenLower=spine1 abdomenUpper=spine2 chestLower=spine2>spine3 chestUpper=spine3",
        "chestUpper: neckLower=neck neckUpper=neck>head head=head",
        "head: %Eye=head+",
        "chestLower: %Pectoral=spine3",
        "hip: pelvis=pelvis",
        "pelvis: %ThighBend=hip %ThighTwist=hip>knee %Shin=knee %Foot=ankle %Metatarsals=ankle>foot %Toe=foot",
        "chestUpper: %Collar=collar %ShldrBend=shoulder %ShldrTwist=shoulder>elbow %ForearmBend=elbow",
        "%ForearmBend: %ForearmTwist=elbow>wrist %hand=wrist",
        *FINGERS,
    ),
    "xsens": (
        ("Left", "Right"),
        ": Hips=pelvis Chest=spine1 Chest2=spine2 Chest3=spine2>spine3 Chest4=spine3 Neck=neck Head=head",
        "Chest4: %Collar=collar %Shoulder=shoulder %Elbow=elbow %Wrist=wrist",
        "Hips: %Hip=hip %Knee=knee %Ankle=ankle %Toe=foot",
    ),
    "unreal": (
        ("_l", "_r"),
        ": root=origin pelvis=pelvis spine_01=spine1 spine_02=spine2 spine_03=spine3 neck_01=neck head=head",
        "spine_03: clavicle%=collar upperarm%=shoulder lowerarm%=elbow hand%=wrist middle_01%=hand",
        "pelvis: thigh%=hip calf%=knee foot%=ankle ball%=foot",
        *("upperarm%: upperarm_twist_01%=shoulder>elbow", "lowerarm%: lowerarm_twist_01%=elbow>wrist"),
        *("thigh%: thigh_twist_01%=hip>knee", "calf%: calf_twist_01%=knee>ankle"),
        *("root: ik_foot_root=origin", "ik_foot_root: ik_foot%=ankle", "root: ik_hand_root=origin"),
        *("ik_hand_root: ik_hand_gun=right_wrist", "ik_hand_gun: ik_hand%=wrist"),
    ),
    "biped": (
        ("Bip01~L~", "Bip01~R~"),
        ": Bip01=pelvis Bip01~Pelvis=pelvis Bip01~Spine=spine1 Bip01~Spine1=spine2 Bip01~Spine2=spine3",
        "Bip01~Spine2: Bip01~Neck=neck Bip01~Head=head",
        "Bip01: Bip01~Footsteps=origin",
        "Bip01~Neck: %Clavicle=collar %UpperArm=shoulder %Forearm=elbow %Hand=wrist %Finger1=hand",
        "Bip01~Spine: %Thigh=hip %Calf=knee %Foot=ankle %Toe0=foot",
    ),
    "minimal": (
        ("L_", "R_"),
        ": Hips=pelvis Chest=spine3 Head=head",
        "Chest: %Arm=shoulder %Elbow=elbow %Wrist=wrist",
        "Hips: %Thigh=hip %Knee=knee %Ankle=ankle",
    ),
    "costumed": (
        (".L", ".R"),
        ": hips=pelvis spine=spine1 chest=spine2 upper_chest=spine3 neck=neck head=head",
        "upper_chest: shoulder%=collar upper_arm%=shoulder forearm%=elbow hand%=wrist",
        "hips: thigh%=hip shin%=knee foot%=ankle toe%=foot",
        "hips: tail1=~0,.9,-.1 tail2=~0,.8,-.4 tail3=~0,.7,-.7 tail4=~0,.7,-1",
        "head: hair1%=~.08,1.65,-.05 hair2%=~.1,1.45,-.1 hair3%=~.1,1.25,-.12",
        "hand.R: sword=~-.8,1.4,.9",
    ),
}


def _walk(frames=45):
    """An asymmetric walk along +Z on the floor, with the left arm raised."""
    phase = np.arange(frames) / 30 * 2 * np.pi
    poses = np.zeros((frames, 24, 3))
    for side, sign, offset in (("left", 1, 0), ("right", -1, np.pi)):
        hip, knee = -0.35 * np.sin(phase + offset), 0.15 + 0.8 * np.maximum(np.cos(phase + offset), 0) ** 2
        for joint, angle in (("hip", hip - knee / 2), ("knee", knee), ("ankle", -hip - knee / 2)):
            poses[:, JOINT_INDEX[f"{side}_{joint}"], 0] = angle
        poses[:, JOINT_INDEX[f"{side}_shoulder"]] = np.outer(np.sin(phase + offset), (0.3, 0, 0))
        poses[:, JOINT_INDEX[f"{side}_shoulder"], 2] = 0.3 if side == "left" else 1.2
        poses[:, JOINT_INDEX[f"{side}_elbow"], 1] = -sign * (0.8 + 0.3 * np.sin(phase))
    poses[:, JOINT_INDEX["spine3"], 1], poses[:, JOINT_INDEX["head"], 1] = 0.1 * np.sin(phase), 0.2 * np.cos(phase)
    translations = np.tile(AVERAGE_JOINTS[0], (frames, 1))
    ankles = Motion(poses, translations, 30).joints()[:, 7:9]
    translations[:, 1] -= ankles[..., 1].min(axis=1) - AVERAGE_JOINTS[7, 1]
    stance = ankles[1:, :, 1].argmin(axis=1)
    translations[1:, 2] = -np.cumsum(np.diff(ankles[..., 2], axis=0)[np.arange(frames - 1), stance])
    return Motion(poses, translations, 30)


def _place(where, side):
    """The joint that carries a point (None for the world, -1 for the node above), and the point in the T-pose."""
    if where == "origin":
        return None, np.zeros(3)
    if where.startswith("~"):
        return -1, np.array(where[1:].split(","), float) * (-1 if side == "right" else 1, 1, 1)
    first, *rest = (JOINT_INDEX.get(name, JOINT_INDEX.get(f"{side}_{name}")) for name in where.strip("+").split(">"))
    point = AVERAGE_JOINTS[[first, *rest]].mean(axis=0)
    return first, point + 0.5 * (point - AVERAGE_JOINTS[PARENTS[first]]) * where.endswith("+")


def _nodes(rig):
    markers, *chains = RIGS.get(rig, rig)
    nodes = {}
    for chain in chains:
        for side, marker in zip(("left", "right"), markers, strict=True):
            parent, *links = chain.replace("%", marker).split()
            parent = parent[:-1]
            for name, where in (link.split("=") for link in links):
                joint, point = _place(where, side)
                joint = nodes[parent].joint if joint == -1 else joint
                nodes.setdefault(name, SimpleNamespace(name=name, parent=parent, joint=joint, point=point))
                parent = name
    return nodes


def _write_rig(path, rig, motion, *, rest="T", unit=0.01, z_up=False, anonymous=False, left_handed=False, order="ZXY"):
    """`rest` is the zero pose: "T", "A" (always Y up), or "X" or "Y" for every bone along that axis of its own."""
    nodes = _nodes(rig)
    flip = np.diag([-1 if left_handed else 1, 1, 1])
    world = Rotation.from_euler("x", 90 * z_up, degrees=True).as_matrix() @ flip
    file_axes = world if rest == "T" else flip
    positions, rotations = motion.kinematics()
    bind = np.zeros((1, 24, 3))
    if rest == "A":
        bind[0, [16, 17, 1, 2], 2], bind[0, [18, 19], 1] = (-0.8, 0.8, 0.08, -0.08), (-0.3, 0.3)
        bind[0, [7, 8], 2] = -0.08, 0.08
    bound = Motion(bind, np.zeros((1, 3)), 30).kinematics()[1][0]
    for number, node in enumerate(nodes.values()):
        node.children = [other for other in nodes.values() if other.parent == node.name]
        node.label = f"Bone.{number:03}" if anonymous else node.name.replace("~", " ")
        onward = node.point - nodes[node.parent].point if node.parent else np.array([0.0, 1, 0])
        node.tip = onward / (np.linalg.norm(onward) or 1) * 0.08
        if rig == "minimal" and "Ankle" in node.name:
            node.tip = np.array([0, -0.05, 0.13])
        bone = node.children[0].point - node.point if node.children else node.tip
        if node.joint == JOINT_INDEX["head"]:
            bone = np.array([0.0, 1, 0])
        axes = np.eye(3) if node.joint is None else bound[node.joint].T
        if rest in "XY" and bone.any():
            roll = (0, 0, 1) if abs(bone[2]) < 0.7 * np.linalg.norm(bone) else (0, 1, 0)
            other = (0, 0, 1) if number % 2 else np.eye(3)["YX".index(rest)]
            axes = Rotation.align_vectors([bone, roll], [np.eye(3)["XY".index(rest)], other], [np.inf, 1])[
                0
            ].as_matrix()
        turned = np.eye(3)[None] if node.joint is None else rotations[:, node.joint]
        moved = 0 if node.joint is None else positions[:, node.joint] - turned @ AVERAGE_JOINTS[node.joint]
        node.rotation = np.broadcast_to(world @ turned @ axes @ file_axes.T, (len(motion), 3, 3))
        node.position = np.broadcast_to((moved + turned @ node.point) @ world.T / unit, (len(motion), 3))
        node.tip = file_axes @ axes.T @ node.tip / unit
    lines, columns = ["HIERARCHY"], []

    def describe(node):
        above = nodes[node.parent].rotation.mT if node.parent else np.eye(3)
        shift = (above @ (node.position - (nodes[node.parent].position if node.parent else 0))[..., None])[..., 0]
        moves = not node.parent or np.ptp(shift, axis=0).max() > 1e-6 / unit
        lines.extend([f"{'JOINT' if node.parent else 'ROOT'} {node.label}", "{"])
        lines.append("OFFSET {:.8f} {:.8f} {:.8f}".format(*(shift[0] if node.parent else np.zeros(3))))
        channels = [f"{axis}position" for axis in "XYZ" * bool(moves)] + [f"{axis}rotation" for axis in order]
        lines.append(f"CHANNELS {len(channels)} {' '.join(channels)}")
        angles = Rotation.from_matrix(above @ node.rotation).as_euler(order, degrees=True, suppress_warnings=True)
        columns.extend([shift, angles] if moves else [angles])
        for child in node.children:
            describe(child)
        if not node.children:
            lines.extend(["End Site", "{", "OFFSET {:.8f} {:.8f} {:.8f}".format(*node.tip), "}"])
        lines.append("}")

    describe(next(iter(nodes.values())))
    lines += ["MOTION", f"Frames: {len(motion)}", f"Frame Time: {1 / motion.fps:.6f}"]
    lines += [" ".join(f"{value:.6f}" for value in row) for row in np.hstack(columns)]
    path.write_text("\n".join(lines) + "\n")
    return path


def _bvh_positions(path, frames):
    """Each joint's positions in `frames`, by a reader that shares no code with the product's."""
    hierarchy, motion = path.read_text().split("MOTION")
    rows = motion.strip().splitlines()[2:]
    columns = iter(np.array([rows[frame].split() for frame in frames], float).T)
    stack, found = [(np.zeros((len(frames), 3)), Rotation.identity(len(frames)))], {}
    pattern = r"(?:(?:ROOT|JOINT) +([^\n]+?)|End Site)\s*\{\s*OFFSET([^C}]+)(?:CHANNELS +\d([^\n]*))?|(\})"
    for name, offset, channels, closing in re.findall(pattern, hierarchy):
        if closing:
            stack.pop()
            continue
        origin, rotation = stack[-1]
        shift, turned = np.tile(np.array(offset.split(), float), (len(frames), 1)), rotation
        for channel in channels.split():
            values = next(columns)
            if channel.endswith("rotation"):
                turned = turned * Rotation.from_euler(channel[0], values[:, None], degrees=True)
            elif len(stack) == 1:
                shift[:, "XYZ".index(channel[0])] = values
        stack.append((origin + rotation.apply(shift), turned))
        found[name] = stack[-1][0]
    return found


def _amc_positions(path, frames):
    """The position of the start of each bone in `frames`, straight from the definition of the format."""
    asf = path.with_name(path.stem.split("_")[0] + ".asf").read_text()
    chunks = re.split(r"^\d+\s*$", path.read_text(), flags=re.MULTILINE)[1:]
    rows = [{name: rest for name, *rest in map(str.split, chunks[frame].strip().splitlines())} for frame in frames]
    root = np.array([row["root"] for row in rows], float)
    ends, found = {"root": (root[:, :3], Rotation.from_euler("xyz", root[:, 3:], degrees=True))}, {}
    for parent, *children in map(str.split, asf.split(":hierarchy")[1].strip().splitlines()):
        for name in children:
            block = re.search(rf"name {name}\s(.*?)\bend\b", asf, re.DOTALL)[1]
            entry = {key: rest for key, *rest in map(str.split, block.strip().splitlines())}
            angles = np.zeros((len(frames), 3))
            for column, dof in enumerate(entry.get("dof", ())):
                angles[:, "xyz".index(dof[1])] = [float(row[name][column]) for row in rows]
            axis = Rotation.from_euler("xyz", np.array(entry["axis"][:3], float), degrees=True)
            found[name], above = ends[parent]
            turned = above * axis * Rotation.from_euler("xyz", angles, degrees=True) * axis.inv()
            bone = np.array(entry["direction"], float) * float(entry["length"][0])
            ends[name] = found[name] + turned.apply(bone), turned
    return found


def _deepmimic_positions(path, frames):
    """Limbs with bones of length 1 that start at the origin, since the file holds only directions."""
    rows, found = np.array(json.loads(path.read_text())["Frames"])[frames], {}

    def ball(column):
        return Rotation.from_quat(rows[:, column : column + 4], scalar_first=True)

    for side, hip, shoulder in (("right", 16, 25), ("left", 30, 39)):
        for joints, column, above in (
            ("hip knee ankle", hip, ball(4)),
            ("shoulder elbow wrist", shoulder, ball(4) * ball(8)),
        ):
            upper = above * ball(column)
            lower = upper * Rotation.from_rotvec(np.outer(rows[:, column + 4], (0, 0, 1)))
            points = np.cumsum([np.zeros((len(rows), 3)), upper.apply((0, -1, 0)), lower.apply((0, -1, 0))], axis=0)
            found |= {f"{side}_{joint}": point for joint, point in zip(joints.split(), points, strict=True)}
    return found


@pytest.fixture(scope="session")
def walk():
    return _walk()


@pytest.fixture(scope="session")
def rig_nodes():
    """rig_nodes("mixamo"), or of chains in the form of RIGS, gives each bone's parent, carrying joint and place."""
    return _nodes


@pytest.fixture
def write_rig(tmp_path, walk):
    """write_rig("mixamo", rest="A", ...) gives the path of the walk as that program would save it."""

    def write(rig, motion=walk, **options):
        return _write_rig(tmp_path / f"{rig if isinstance(rig, str) else 'rig'}.bvh", rig, motion, **options)

    return write


@pytest.fixture(scope="session")
def file_positions():
    """file_positions(path, frames) gives the file's own forward kinematics, by joint name."""
    readers = {".bvh": _bvh_positions, ".amc": _amc_positions, ".txt": _deepmimic_positions}
    return lambda path, frames: readers[path.suffix](path, frames)
