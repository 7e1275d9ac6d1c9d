"""FBX and glTF files as other programs write them, each made from one known walk."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fuzzing import capped
from scipy.interpolate import CubicHermiteSpline
from scipy.spatial.transform import Rotation

import avatar
import shapegym.cli
from avatar import read_motion
from avatar.cli import main
from avatar.motion.clip import AVERAGE_JOINTS
from avatar.motion.formats import motion_files
from avatar.support.glb import Glb, read_glb
from shapegym.motions.clips import resolve_clips

LIMBS = [1, 2, 4, 5, 7, 8, 16, 17, 18, 19, 20, 21]
T_POSE, A_POSE = np.zeros((2, 24, 3))
A_POSE[[16, 17, 1, 2, 7, 8], 2], A_POSE[[18, 19], 1] = (-0.8, 0.8, 0.08, -0.08, -0.08, 0.08), (-0.3, 0.3)
# Many artists' rigs hang the feet on the root, where they are the legs' IK targets.
LOOSE_FEET = (
    (".L", ".R"),
    ": Root=origin Hips=pelvis Abdomen=spine1 Torso=spine3 Neck=neck Head=head",
    "Torso: Shoulder%=collar UpperArm%=shoulder LowerArm%=elbow Hand%=wrist",
    "Hips: UpperLeg%=hip LowerLeg%=knee",
    "Root: Foot%=ankle Toes%=foot",
)
TICKS = 46186158000  # of FBX time in a second


def held(pose):
    return avatar.Motion(pose[None], AVERAGE_JOINTS[:1], 30)


def matrices(rig, motion, unit):
    """World and local matrices (T, N, 4, 4) of bones that run along their own Y axes."""
    nodes, (positions, rotations) = list(rig.values()), motion.kinematics()
    world = np.tile(np.eye(4), (len(motion), len(nodes) + 1, 1, 1))
    for number, node in enumerate(nodes):
        if node.joint is not None:
            beyond = [other.point for other in nodes if other.parent == node.name]
            bone = beyond[0] - node.point if beyond else node.point - rig[node.parent].point
            bone = bone if bone.any() and node.joint != 15 else (0, 1, 0)
            turn = rotations[:, node.joint]
            world[:, number, :3, :3] = turn @ Rotation.align_vectors([bone], [(0, 1, 0)])[0].as_matrix()
            world[:, number, :3, 3] = (
                positions[:, node.joint] + turn @ (node.point - AVERAGE_JOINTS[node.joint])
            ) / unit
    parents = [list(rig).index(node.parent) if node.parent else -1 for node in nodes]
    return world[:, :-1], np.linalg.inv(world[:, parents]) @ world[:, :-1]


def quaternions(local):
    return Rotation.from_matrix(local[..., :3, :3]).as_quat()


def write_glb(path, rig, clips, *, bound=T_POSE, saved=None, skin=True, interpolation="LINEAR", names=None):
    """As Blender exports a Mixamo rig: in centimetres, under an armature that is turned and scaled by 0.01."""
    glb, armature = Glb({"asset": {"version": "2.0"}}), np.diag([0.01, 0.01, 0.01, 1])
    armature[:3, :3] = 0.01 * Rotation.from_euler("x", 90, degrees=True).as_matrix()

    def keys(motion):
        local = matrices(rig, motion, 0.01)[1]
        local[:, 0] = np.diag([0.01, 0.01, 0.01, 1]) @ np.linalg.inv(armature) @ local[:, 0]
        return {"translation": local[..., :3, 3], "rotation": quaternions(local)}

    shown = keys(held(bound if saved is None else saved))
    for number, node in enumerate(rig.values()):
        children = [index for index, other in enumerate(rig.values()) if other.parent == node.name]
        entry = {name: values[0, number].tolist() for name, values in shown.items()}
        glb.append("nodes", entry | {"name": node.name if names is None else names, "children": children})
    glb.append("nodes", {"name": "Armature", "children": [0], "matrix": armature.T.ravel().tolist()})
    if skin:
        binds = np.linalg.inv(matrices(rig, held(bound), 0.01)[0][0]).mT
        glb.append("skins", {"joints": list(range(len(rig))), "inverseBindMatrices": glb.add(binds)})
    for label, motion in clips.items():
        samplers, channels, times = [], [], glb.add((1 + np.arange(len(motion))) / motion.fps)
        for name, values in keys(motion).items():
            for number in range(len(rig)):
                output = values[:, number]
                if interpolation == "CUBICSPLINE":
                    output = np.stack([0 * output, output, 0 * output], axis=1).reshape(3 * len(output), -1)
                channels.append({"sampler": len(samplers), "target": {"node": number, "path": name}})
                samplers.append({"input": times, "output": glb.add(output), "interpolation": interpolation})
        glb.append("animations", {"name": label, "samplers": samplers, "channels": channels})
    glb.write(path)
    return path


def write_fbx(path, rig, clips, *, bound=T_POSE, saved=None, skin=False, z_up=False):
    """As Mixamo's text files: centimetres, a rest pose in the pre-rotations, and an empty "Take 001" first."""
    turn, objects, links = np.eye(4), [], []
    turn[:3, :3] = Rotation.from_euler("x", 90 * z_up, degrees=True).as_matrix()

    def add(kind, label, subtype, *body):
        objects.append(f'{kind}: {len(objects) + 1}, "{label}", "{subtype}" {{\n' + "\n".join(body) + "\n}")
        return len(objects)

    def numbers(name, values):
        return f"{name}: *{len(values)} {{\na: {','.join(map(str, values))}\n}}"

    def properties(entries):
        lines = [f'P: "{name}", "", "", "A", {",".join(map(str, np.ravel(value)))}' for name, value in entries.items()]
        return "Properties70: {\n" + "\n".join(lines) + "\n}"

    def degrees(rotations):
        return np.degrees(np.unwrap(Rotation.from_matrix(rotations).as_euler("xyz", suppress_warnings=True), axis=0))

    def local(motion):
        result = matrices(rig, motion, 0.01)[1]
        result[:, 0] = turn @ result[:, 0]
        return result

    def keys(motion):
        moved = local(motion)
        angles = degrees(rest[..., :3, :3].mT @ moved[..., :3, :3])
        return {"Lcl Translation": moved[..., :3, 3], "Lcl Rotation": angles}

    rest, ids = local(held(bound)), {"": 0}
    shown, pre = keys(held(bound if saved is None else saved)), degrees(rest[..., :3, :3])
    for number, node in enumerate(rig.values()):
        values = {name: each[0, number] for name, each in (shown | {"PreRotation": pre}).items()}
        values |= {"RotationActive": 1, "InheritType": 1}
        label = node.name if node.name.startswith("mixamorig:") else f"mixamorig:{node.name}"
        ids[node.name] = add("Model", f"Model::{label}", "LimbNode", properties(values))
        links.append(f'"OO",{ids[node.name]},{ids[node.parent]}')
        links.append(f'"OO",{add("NodeAttribute", "NodeAttribute::", "LimbNode")},{ids[node.name]}')
    if skin:
        links.append(f'"OO",{add("Model", "Model::Body", "Mesh")},0')
        world = turn @ matrices(rig, held(bound), 0.01)[0][0]
        poses = [
            f"PoseNode: {{\nNode: {ids[name]}\n{numbers('Matrix', each.T.ravel())}\n}}"
            for name, each in zip(rig, world, strict=True)
        ]
        add("Pose", "Pose::Body", "BindPose", 'Type: "BindPose"', *poses)
    for label, motion in ({"Take 001": None} | clips).items():
        ticks = [] if motion is None else np.round(np.arange(len(motion)) * TICKS / motion.fps).astype(int)
        stack = add("AnimationStack", f"AnimStack::{label}", "", properties({"LocalStop": max(ticks, default=TICKS)}))
        layer = add("AnimationLayer", "AnimLayer::BaseLayer", "")
        links.append(f'"OO",{layer},{stack}')
        for name, values in ({} if motion is None else keys(motion)).items():
            for number, node in enumerate(rig if "Rotation" in name else list(rig)[:1]):
                group = add("AnimationCurveNode", "AnimCurveNode::", "")
                links += [f'"OO",{group},{layer}', f'"OP",{group},{ids[node]}, "{name}"']
                for axis, column in zip("XYZ", values[:, number].T.round(4), strict=True):
                    parts = {"KeyTime": ticks, "KeyValueFloat": column, "KeyAttrFlags": [260]}
                    parts |= {"KeyAttrDataFloat": [0] * 4, "KeyAttrRefCount": [len(ticks)]}
                    curve = add("AnimationCurve", "AnimCurve::", "", *(numbers(*part) for part in parts.items()))
                    links.append(f'"OP",{curve},{group}, "d|{axis}"')
    settings = {"UpAxis": 1 + z_up, "UpAxisSign": 1, "FrontAxis": 2 - z_up, "FrontAxisSign": 1 - 2 * z_up}
    settings |= {"CoordAxis": 0, "CoordAxisSign": 1, "UnitScaleFactor": 1, "TimeMode": 6}
    sections = {"FBXHeaderExtension": "FBXVersion: 7700", "GlobalSettings": properties(settings)}
    sections |= {"Objects": "\n".join(objects), "Connections": "\n".join(f"C: {link}" for link in links)}
    path.write_text(
        "; FBX 7.7.0 project file\n" + "".join(f"{name}: {{\n{body}\n}}\n" for name, body in sections.items())
    )
    return path


def assert_same(motion, expected, degrees=2.0):
    assert (len(motion), motion.fps) == (len(expected), expected.fps)
    (positions, rotations), (wanted, wanted_rotations) = motion.kinematics(), expected.kinematics()
    np.testing.assert_allclose(positions[:, LIMBS], wanted[:, LIMBS], atol=0.015)
    errors = Rotation.from_matrix((rotations.mT @ wanted_rotations)[:, [0, 9, 15, *LIMBS]]).magnitude()
    assert np.degrees(errors).max() < degrees


@pytest.fixture(params=[write_fbx, write_glb], ids=["fbx", "glb"])
def write(request, rig_nodes, tmp_path, monkeypatch):
    """write({name: motion}) gives the path of a Mixamo rig in each format, in the current folder."""
    monkeypatch.chdir(tmp_path)
    path = Path(f"hero.{request.param.__name__[-3:]}")
    return lambda clips, **options: request.param(path, rig_nodes("mixamo"), clips, **options)


@pytest.mark.parametrize("style", ["no skin", "A-pose", "A-pose without a skin", "saved mid-step", "at 60 fps"])
def test_mixamos_files_give_the_walk(write, walk, style):
    options = {"skin": style not in ("no skin", "A-pose without a skin"), "bound": A_POSE if "A-" in style else T_POSE}
    options["saved"] = walk.poses[7] + 0.1 if style == "saved mid-step" else None
    walk = walk.resample(60) if style == "at 60 fps" else walk
    motion = read_motion(write({"T-Pose": held(T_POSE), "mixamo.com": walk}, **options))
    assert_same(motion, walk)
    assert (motion.origin.animation, motion.origin.notes) == ("mixamo.com", ())


def test_a_posed_skeleton_without_a_skin_still_gives_the_walk(write, walk):
    path = write({"walk": walk}, skin=False, saved=walk.poses[7] + 0.1)
    assert_same(read_motion(path), walk, degrees=2 if path.suffix == ".fbx" else 10)  # FBX has the pre-rotations


def test_an_fbx_files_axes_and_unit_are_used(rig_nodes, walk, tmp_path):
    motion = read_motion(write_fbx(tmp_path / "a.fbx", rig_nodes("mixamo"), {"walk": walk}, z_up=True))
    assert_same(motion, walk)
    assert (motion.origin.up, motion.origin.unit) == ("+Z", 0.01)


@pytest.mark.parametrize("rig", ["unreal", "daz", "biped", "costumed", LOOSE_FEET])
def test_other_rigs_give_the_walk(rig, rig_nodes, walk, tmp_path):
    assert_same(read_motion(write_glb(tmp_path / "a.glb", rig_nodes(rig), {"walk": walk}, bound=A_POSE)), walk)


def test_loose_feet_are_found_when_they_stand_still(rig_nodes, tmp_path):
    bend, poses = np.linspace(0, 0.4, 20), np.zeros((20, 24, 3))
    poses[:, [1, 2, 7, 8], 0], poses[:, [4, 5], 0] = -bend[:, None], 2 * bend[:, None]
    squat = avatar.Motion(poses, AVERAGE_JOINTS[0] - np.outer(0.82 * (1 - np.cos(bend)), (0, 1, 0)), 30)
    assert_same(read_motion(write_glb(tmp_path / "a.glb", rig_nodes(LOOSE_FEET), {"squat": squat})), squat)


@pytest.mark.parametrize("interpolation", ["STEP", "CUBICSPLINE"])
def test_every_key_is_met_by_each_kind_of_sampler(interpolation, rig_nodes, walk, tmp_path):
    path = write_glb(tmp_path / "a.glb", rig_nodes("mixamo"), {"walk": walk}, interpolation=interpolation)
    assert_same(read_motion(path), walk)


@pytest.mark.parametrize("interpolation", ["STEP", "LINEAR", "CUBICSPLINE"])
def test_sparse_keys_of_an_ancestor_carry_the_body(interpolation, rig_nodes, walk, tmp_path):
    glb = read_glb(path := write_glb(tmp_path / "a.glb", rig_nodes("mixamo"), {"walk": walk}))
    times, values, slopes = np.array([1, 16, 45]) / 30, np.array([0.0, 1, 3]), np.array([2.0, -1, 4])
    keys = np.stack([slopes, values, slopes], axis=1).ravel() if interpolation == "CUBICSPLINE" else values
    stage = glb.append("nodes", {"children": [len(glb.document["nodes"]) - 1]})
    (animation,) = glb.document["animations"]
    animation["channels"].append(
        {"sampler": len(animation["samplers"]), "target": {"node": stage, "path": "translation"}}
    )
    sampler = {"input": glb.add(times), "output": glb.add(np.outer(keys, (1, 0, 0))), "interpolation": interpolation}
    animation["samplers"].append(sampler)
    glb.write(path)
    at = np.arange(1, 46) / 30
    expected = {
        "STEP": np.repeat(values, (15, 29, 1)),
        "LINEAR": np.interp(at, times, values),
        "CUBICSPLINE": CubicHermiteSpline(times, values, slopes)(at),
    }
    np.testing.assert_allclose(read_motion(path).translations[:, 0], expected[interpolation], atol=1e-4)


def test_a_held_first_pose_is_dropped_only_if_it_is_a_t_pose(write, walk):
    rows = np.r_[[20] * 8, : len(walk)]
    snappy = avatar.Motion(walk.poses[rows], walk.translations[rows], 30)
    assert len(read_motion(write({"a": snappy}))) == len(snappy)
    snappy.poses[:8] = 0
    assert len(read_motion(write({"a": snappy}))) == len(walk)


def test_a_vrm_animation_names_its_bones_by_number(rig_nodes, walk, tmp_path):
    rig = rig_nodes("xsens")
    glb = read_glb(path := write_glb(tmp_path / "a.vrma", rig, {"walk": walk}, skin=False, names="bone"))
    ours = {
        "UpperLeg": "Hip",
        "LowerLeg": "Knee",
        "Foot": "Ankle",
        "UpperArm": "Shoulder",
        "LowerArm": "Elbow",
        "Hand": "Wrist",
    }
    bones = {
        side.lower() + name: {"node": list(rig).index(side + ours[name])} for side in ("Left", "Right") for name in ours
    }
    glb.document["extensions"] = {"VRMC_vrm_animation": {"humanoid": {"humanBones": bones}}}
    glb.write(path)
    assert_same(motion := read_motion(path), walk)
    assert motion.origin.joint_map["left_knee"] == f"node {list(rig).index('LeftKnee')}"


def test_a_gltf_file_finds_its_buffer_only_in_its_own_folder(rig_nodes, walk, tmp_path):
    glb, path = read_glb(write_glb(tmp_path / "a.glb", rig_nodes("mixamo"), {"walk": walk})), tmp_path / "model/a.gltf"
    path.parent.mkdir()
    for folder in (tmp_path, path.parent):
        (folder / "my keys.bin").write_bytes(glb.content)
    for uri in ("../my%20keys.bin", str(tmp_path / "my keys.bin"), "lost.bin", "my%20keys.bin"):
        path.write_text(json.dumps(glb.document | {"buffers": [{"uri": uri, "byteLength": len(glb.content)}]}))
        if uri != "my%20keys.bin":
            with pytest.raises(ValueError, match=r"a\.gltf: it needs the file .*own folder"):
                read_motion(path)
    assert_same(read_motion(path), walk)


def test_an_avatars_own_animation_reads_back_exactly(walk, tmp_path):
    skin = avatar.load().skin(spacing=0.03)
    avatar.write_animation(skin, motion := skin.retarget(walk), tmp_path / "a.glb")
    read = read_motion(tmp_path / "a.glb")
    np.testing.assert_allclose(read.poses, motion.poses, atol=1e-5)
    np.testing.assert_allclose(read.joints(), replace(motion, rest_joints=skin.joints).joints(), atol=1e-5)


def test_animations_are_chosen_by_name(write, walk):
    path = write({"Armature|Walk": walk, "Armature|Limp 2.5": walk.mirror(), "pose": held(A_POSE)})
    with pytest.raises(ValueError, match=r"2 animations: 'Armature\|Walk', 'Armature\|Limp 2.5'; name one"):
        read_motion(path)
    assert_same(read_motion(path, animation="walk"), walk)
    assert_same(read_motion(f"{path}#Armature|Limp 2.5"), walk.mirror())
    assert len(read_motion(path, animation="pose")) == 1
    with pytest.raises(ValueError, match="no animation is called 'run'; it has 'Armature"):
        read_motion(path, animation="run")
    with pytest.raises(ValueError, match="several animations are called 'Armature'"):
        read_motion(path, animation="Armature")


def test_what_holds_no_animation_says_so(write, walk, tmp_path):
    with pytest.raises(ValueError, match=r"hero\....: it holds no animation"):
        read_motion(write({}))
    avatar.write_motion(walk, tmp_path / "a.bvh")
    with pytest.raises(ValueError, match="only FBX and glTF files have named animations"):
        read_motion("a.bvh#run")


def test_a_clip_in_place_travels_only_when_asked_or_simulated(write, walk):
    speed = walk.translations[-1, 2] / walk.duration
    in_place = replace(walk, translations=walk.translations - np.outer(np.arange(len(walk)) / 30, (0, 0, speed)))
    path = write({"in place": in_place, "walk": walk})
    assert_same(motion := read_motion(path, animation="in place"), in_place)
    assert "in place" in motion.origin.notes[0]
    moved = read_motion(path, animation="in place", travel=True)
    np.testing.assert_allclose(moved.translations[-1], walk.translations[-1], atol=0.15 * walk.translations[-1, 2])
    assert_same(read_motion(path, animation="walk", travel=True), walk)
    assert resolve_clips(f"{path}#in place")[0].retargeted(shapegym.BodyShape())[-1, 0] > 0.8 * speed * walk.duration


def test_a_folder_gives_each_animation_once(write, walk):
    path = write({"left": walk, "right": walk.mirror()})
    avatar.write_motion(walk, "copy.bvh")
    Path(f"copy{path.suffix}").write_bytes(path.read_bytes())
    Path("hero.vrm").write_bytes(path.read_bytes())
    Glb({"asset": {"version": "2.0"}}).write("scenery.glb")
    names = ["copy.bvh", f"{path}#left", f"{path}#right"]
    assert list(map(str, motion_files(Path()))) == [clip.name for clip in resolve_clips(".")] == names
    clips = resolve_clips(path)
    assert [clip.name for clip in clips] == names[1:]
    assert len({clip.digest for clip in clips}) == len({clip.label for clip in clips}) == 2


def test_commands_take_a_named_animation_and_spare_its_file(rig_nodes, walk, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    content = write_glb(Path("hero.glb"), rig_nodes("mixamo"), {"left": walk, "a.b": walk.mirror()}).read_bytes()
    main(["motions", "info", "hero.glb"])
    assert "'hero.glb#a.b'" in capsys.readouterr().out
    main(["motions", "convert", "hero.glb", "--animation", "a.b", "-o", "out.npz"])
    assert_same(read_motion("out.npz"), walk.mirror())
    shapegym.cli.main(["play", "hero.glb#a.b", "--physics", "-o", "simulated.npz"])
    assert read_motion("simulated.npz").translations[-1, 2] > 0.5
    main(["animate", "hero.glb#a.b", "--spacing", "0.03"])
    assert read_motion("hero-a.b.glb").duration == pytest.approx(walk.duration)
    for program, command in ((main, "animate"), (shapegym.cli.main, "play")):
        with pytest.raises(SystemExit, match="also an input"):
            program([command, "hero.glb#left", "-o", "hero.glb"])
    assert Path("hero.glb").read_bytes() == content


def test_a_crash_of_the_fbx_parser_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "ufbx").mkdir()
    (tmp_path / "ufbx/__init__.py").write_text("import os; os.abort()")
    (tmp_path / "a.fbx").write_text("; FBX")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"a\.fbx: it is not readable FBX: the parser stopped"):
        read_motion(tmp_path / "a.fbx")


def test_a_few_keys_cannot_stand_for_endless_frames(write, walk):
    with pytest.raises(ValueError, match="over the limit"):
        read_motion(write({"slow": replace(walk.trim(0, 0.1), fps=1e-5)}))


def test_channels_that_share_their_data_cannot_stand_for_endless_keys(tmp_path):
    glb, count = Glb({"asset": {"version": "2.0"}, "nodes": [{}]}), 10_000
    sampler = {"input": glb.add(np.arange(count) / 30), "output": glb.add(np.zeros((count, 3)))}
    channel = {"sampler": 0, "target": {"node": 0, "path": "translation"}}
    glb.append("animations", {"samplers": [sampler], "channels": [channel] * count})
    glb.write(tmp_path / "a.glb")
    with capped(), pytest.raises(ValueError, match="100,000,000 keys, over the limit of 40,000,000"):
        read_motion(tmp_path / "a.glb")


def test_a_mutated_gltf_file_with_a_humanoid_map_and_splines(fuzz, rig_nodes, walk, tmp_path):
    rig, clips = rig_nodes("minimal"), {"walk": walk.trim(0, 0.1)}
    glb = read_glb(write_glb(tmp_path / "a.glb", rig, clips, interpolation="CUBICSPLINE"))
    (tmp_path / "keys.bin").write_bytes(glb.content)
    glb.document["buffers"][0]["uri"] = "keys.bin"
    glb.document["extensions"] = {"VRMC_vrm": {"humanoid": {"humanBones": {"hips": {"node": 0}}}}}
    (path := tmp_path / "hero.gltf").write_text(json.dumps(glb.document))
    fuzz(path, "json", lambda: read_motion(path).joints())


@pytest.mark.parametrize("writer", [write_fbx, write_glb], ids=["fbx", "glb"])
def test_mutated_scenes_are_read_or_refused(writer, fuzz, rig_nodes, walk, tmp_path):
    path = writer(
        tmp_path / f"hero.{writer.__name__[-3:]}", rig_nodes("minimal"), {"walk": walk.trim(0, 0.1)}, skin=True
    )
    fuzz(path, "glb" if writer is write_glb else "text", lambda: read_motion(path).joints())
