"""Motions on other programs' rigs, each built here on the walk's own skeleton so that the right answer is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import avatar
from avatar.cli import main
from avatar.motion.clip import AVERAGE_JOINTS
from avatar.support.glb import VERTEX_DATA, Glb, read_glb

# Rigify hangs each limb's deforming bones on control bones, which move no skin.
RIGIFY = (
    (".L", ".R"),
    ": root=origin DEF-spine=pelvis DEF-spine.001=spine1 DEF-spine.002=spine2 DEF-spine.003=spine3 DEF-spine.004=neck",
    "DEF-spine.004: DEF-spine.005=neck>head DEF-spine.006=head",
    "root: ORG-face=head DEF-forehead%=~.03,1.68,.09 DEF-forehead%.001=~.05,1.69,.08",
    "ORG-face: DEF-chin=~0,1.5,.08",
    "root: ORG-spine=pelvis ORG-spine.003=spine3",
    "ORG-spine: ORG-thigh%=hip ORG-shin%=knee ORG-foot%=ankle ORG-toe%=foot",
    "ORG-spine: DEF-thigh%=hip DEF-thigh%.001=hip>knee DEF-shin%=knee DEF-shin%.001=knee>ankle DEF-foot%=ankle",
    "DEF-foot%: DEF-toe%=foot",
    "ORG-spine.003: DEF-shoulder%=collar",
    "ORG-spine.003: ORG-shoulder%=collar ORG-upper_arm%=shoulder ORG-forearm%=elbow ORG-hand%=wrist",
    "ORG-shoulder%: DEF-upper_arm%=shoulder DEF-upper_arm%.001=shoulder>elbow DEF-forearm%=elbow",
    "DEF-forearm%: DEF-forearm%.001=elbow>wrist DEF-hand%=wrist",
    "ORG-hand%: DEF-f_middle.01%=hand",
)
CORNERS = 0.02 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
A_POSE = np.zeros((24, 3))
A_POSE[[16, 17, 1, 2, 7, 8], 2], A_POSE[[18, 19], 1] = (-0.8, 0.8, 0.08, -0.08, -0.08, 0.08), (-0.3, 0.3)


def carried(nodes, points, pose, translation=AVERAGE_JOINTS[0]):
    """Each node's own T-pose `points` (N, K, 3), and its rotation, in a pose."""
    positions, rotations = (x[0] for x in avatar.Motion(pose[None], translation[None], 30).kinematics())
    joints = [node.joint or 0 for node in nodes]
    return positions[joints, None] + (points - AVERAGE_JOINTS[joints, None]) @ rotations[joints].mT, rotations[joints]


def write_character(path, rig, *, bound=0 * A_POSE, saved=None, unit=1.0, z_up=False, matrices=False, named=True):
    """Bones with random axes and a tetrahedron on each. Returns the skinned nodes and their T-pose vertices."""
    nodes, names = list(rig.values()), list(rig)
    heads = np.array([node.point for node in nodes])[:, None]
    axes = Rotation.random(len(nodes), rng=0).as_matrix()
    turn = Rotation.from_euler("x", 90 * z_up, degrees=True).as_matrix()

    def world(pose):
        places, rotations = carried(nodes, heads, pose)
        result = np.tile(np.eye(4), (len(nodes), 1, 1))
        result[:, :3, :3], result[:, :3, 3] = turn @ rotations @ axes, places[:, 0] @ turn.T / unit
        return result

    glb, shown = Glb({"asset": {"version": "2.0"}, "scene": 0}), world(bound if saved is None else saved)
    for number, node in enumerate(nodes):
        local = np.linalg.inv(shown[names.index(node.parent)]) @ shown[number] if node.parent else shown[number]
        entry = {
            "translation": local[:3, 3].tolist(),
            "rotation": Rotation.from_matrix(local[:3, :3]).as_quat().tolist(),
        }
        entry = {"matrix": [*local.T.ravel()[:15].round(9), 1]} if matrices else entry
        children = [index for index, other in enumerate(nodes) if other.parent == node.name]
        glb.append("nodes", entry | {"name": node.name} if named else entry)
        glb.document["nodes"][-1] |= {"children": children} if children else {}
    skinned = [i for i, node in enumerate(nodes) if node.joint is not None and not node.name.startswith(("ORG", "ik"))]
    middles = heads.copy()
    for number, node in enumerate(nodes):
        if beyond := [other.point for other in nodes if other.parent == node.name]:
            middles[number] = (node.point + beyond[0]) / 2
        elif "shoulder." in node.name:
            middles[number] *= (2.3, 1, 1)
        elif "Ankle" in node.name:
            middles[number] += (0, -0.02, 0.06)
    corners = middles + CORNERS
    vertices = carried(nodes, corners, bound)[0][skinned].reshape(-1, 3) @ turn.T / unit
    faces = 4 * np.arange(len(skinned))[:, None] + [0, 1, 2, 0, 3, 1, 0, 2, 3, 1, 3, 2]
    attributes = {
        "POSITION": glb.add(vertices, target=VERTEX_DATA),
        "JOINTS_0": glb.add(np.outer(np.repeat(skinned, 4), [1, 0, 0, 0]), "<u1", VERTEX_DATA),
        "WEIGHTS_0": glb.add(np.tile([1, 0, 0, 0], (len(vertices), 1)), target=VERTEX_DATA),
    }
    binds = np.linalg.inv(world(bound))
    binds[:, 3] = 0, 0, 0, 1
    glb.append("meshes", {"primitives": [{"attributes": attributes, "indices": glb.add(faces.ravel(), "<u4", 34963)}]})
    glb.append("skins", {"joints": list(range(len(nodes))), "inverseBindMatrices": glb.add(binds.mT)})
    armature = {"children": [0], "rotation": Rotation.from_matrix(turn.T).as_quat().tolist()}
    glb.append("scenes", {"nodes": [glb.append("nodes", armature), glb.append("nodes", {"mesh": 0, "skin": 0})]})
    glb.write(path)
    return [nodes[i] for i in skinned], corners[skinned]


@pytest.fixture
def mixamo(rig_nodes, tmp_path, monkeypatch, walk):
    monkeypatch.chdir(tmp_path)
    write_character("hero.glb", rig_nodes("mixamo"))
    avatar.write_motion(walk, "walk.npz")
    return Path("hero.glb")


@pytest.mark.parametrize("rig", ["mixamo", "daz", "xsens", "unreal", "biped", "minimal", "costumed", RIGIFY])
@pytest.mark.parametrize("style", ["T", "A in cm, Z up", "saved mid-step", "matrices without names"])
def test_every_bone_follows_the_motion(rig, style, rig_nodes, walk, play_gltf, tmp_path):
    options = {
        "T": {},
        "A in cm, Z up": {"bound": A_POSE, "unit": 0.01, "z_up": True},
        "saved mid-step": {"saved": walk.poses[7] + 0.1},
        "matrices without names": {"matrices": True, "named": False, "unit": 0.0254},
    }[style]
    nodes, corners = write_character(tmp_path / "hero.glb", rig_nodes(rig), **options)
    character = avatar.read_character(tmp_path / "hero.glb")
    motion = replace(walk, translations=walk.translations + np.array([1, 0, 0]))
    avatar.write_animation(character, motion, tmp_path / "out.glb")
    played = play_gltf(tmp_path / "out.glb", 20 / 30).vertices * options.get("unit", 1)
    expected = carried(nodes, corners, motion.poses[20], motion.translations[20])[0].reshape(-1, 3)
    errors = np.linalg.norm(played - expected, axis=1)
    assert errors.mean() < 0.003
    assert errors.max() < 0.02
    np.testing.assert_allclose(character.posed_vertices(motion.poses[20], motion.translations[20]), played, atol=1e-3)
    if rig is not RIGIFY or options.get("named", True):  # without names, its control bones pass for more limbs
        limbs, read = [4, 5, 7, 8, 18, 19, 20, 21], avatar.read_motion(tmp_path / "out.glb")
        np.testing.assert_allclose(read.joints()[:, limbs], motion.joints()[:, limbs], atol=0.03)


@pytest.mark.parametrize(("rig", "options"), [("biped", {"matrices": True}), (RIGIFY, {"saved": A_POSE, "unit": 0.01})])
def test_the_file_passes_the_khronos_validator(rig, options, rig_nodes, walk, validate_gltf, tmp_path):
    write_character(tmp_path / "hero.glb", rig_nodes(rig), **options)
    avatar.write_animation(avatar.read_character(tmp_path / "hero.glb"), walk, tmp_path / "out.glb")
    assert validate_gltf(tmp_path / "out.glb") == []


def test_an_artists_character_keeps_everything_and_stands_on_the_floor(
    mixamo, data_folder, walk, validate_gltf, play_gltf
):
    source = data_folder / "meshes/quaternius_male.glb"
    main(["animate", "walk.npz", "--character", str(source)])
    assert validate_gltf("walk.glb") == validate_gltf(source)
    original, played, character = read_glb(source), play_gltf("walk.glb", 1), avatar.read_character(source)
    assert played.data.startswith(original.content)
    for kind in ("materials", "textures", "images", "meshes", "skins"):
        assert played.file[kind] == original.document[kind]
    assert character.joint_map["head"] == "head"
    assert abs(played.vertices[:, 1].min()) < 0.02
    forearm, wanted = (
        played.places["hand_l"] - played.places["lowerarm_l"],
        np.diff(walk.joints()[30, [18, 20]], axis=0),
    )
    np.testing.assert_allclose(forearm / np.linalg.norm(forearm), wanted[0] / np.linalg.norm(wanted), atol=0.01)
    assert len(np.unique(character.colours, axis=0)) == 2


def split_by_height(glb, heights, own_skins):
    """Cut the mesh into layers. With `own_skins` each is bound in a frame of its own, as quantisers leave them."""
    (primitive,), skin = glb.document["meshes"][0]["primitives"], glb.document["skins"][0]
    arrays = {name: glb.read(index) for name, index in primitive["attributes"].items()}
    binds, shapes = glb.read(skin["inverseBindMatrices"]).reshape(-1, 4, 4).mT, glb.read(primitive["indices"])[:12]
    layers = np.digitize(arrays["POSITION"][:, 1].reshape(-1, 4).mean(axis=1), heights).repeat(4)
    glb.document["scenes"][0]["nodes"].pop()
    for layer in range(len(heights) + 1):
        part, number = {name: rows[layers == layer] for name, rows in arrays.items()}, 0
        if own_skins:
            used, part["JOINTS_0"][:, 0] = np.unique(part["JOINTS_0"][:, 0], return_inverse=True)
            part["POSITION"] /= 2 + layer
            scaled = glb.add((binds[used] * [*[2 + layer] * 3, 1]).mT)
            number = glb.append("skins", {"joints": used.tolist(), "inverseBindMatrices": scaled})
        faces = (np.arange(0, len(part["POSITION"]), 4)[:, None] + shapes.T).ravel()
        attributes = {name: glb.add(rows, rows.dtype.str.replace("|", "<")) for name, rows in part.items()}
        mesh = glb.append("meshes", {"primitives": [{"attributes": attributes, "indices": glb.add(faces, "<u4")}]})
        glb.document["scenes"][0]["nodes"].append(glb.append("nodes", {"mesh": mesh, "skin": number}))


def same_body(character, expected):
    np.testing.assert_allclose(character.joints, expected.joints, atol=1e-4)
    np.testing.assert_allclose(np.sort(character.vertices, axis=0), np.sort(expected.vertices, axis=0), atol=1e-4)


@pytest.mark.parametrize("own_skins", [False, True])
def test_the_bind_pose_is_gathered_from_all_meshes(rig_nodes, walk, tmp_path, own_skins):
    write_character(tmp_path / "whole.glb", rig_nodes("mixamo"), bound=A_POSE)
    saved = 0 * A_POSE if own_skins else walk.poses[7] + 0.1
    write_character(path := tmp_path / "cut.glb", rig_nodes("mixamo"), bound=A_POSE, saved=saved)
    split_by_height(glb := read_glb(path), [1.45] if own_skins else [0.5, 1.2, 1.45], own_skins)
    glb.write(path)
    same_body(avatar.read_character(path), avatar.read_character(tmp_path / "whole.glb"))


def test_a_bone_that_moves_no_skin_is_bound_too_unless_its_matrix_is_junk(rig_nodes, tmp_path):
    """Some rigs weight only the twist bones of their arms."""
    rig = rig_nodes("unreal")
    write_character(tmp_path / "whole.glb", rig, bound=A_POSE)
    write_character(path := tmp_path / "twist.glb", rig, bound=A_POSE, saved=0 * A_POSE)
    glb, names = read_glb(path), list(rig)
    attributes, skin = glb.document["meshes"][0]["primitives"][0]["attributes"], glb.document["skins"][0]
    bones, binds = glb.read(attributes["JOINTS_0"]), glb.read(skin["inverseBindMatrices"])
    for side in "lr":
        for old, new in [("upperarm", "upperarm_twist_01"), ("lowerarm", "lowerarm_twist_01"), ("ball", "foot")]:
            bones[bones == names.index(f"{old}_{side}")] = names.index(f"{new}_{side}")
    binds[names.index("ball_l")], binds[names.index("ball_r")] = 0, np.eye(4).ravel()
    attributes["JOINTS_0"], skin["inverseBindMatrices"] = glb.add(bones, "<u1"), glb.add(binds)
    glb.write(path)
    same_body(avatar.read_character(path), avatar.read_character(tmp_path / "whole.glb"))


def test_default_morph_weights_shape_the_character(mixamo):
    glb, plain = read_glb(mixamo), avatar.read_character(mixamo)
    (primitive,) = glb.document["meshes"][0]["primitives"]
    primitive["targets"] = [{"POSITION": glb.add(glb.read(primitive["attributes"]["POSITION"]) * [0, 0.5, 0])}]
    glb.document["meshes"][0]["weights"] = [0.5]
    glb.write(mixamo)
    character = avatar.read_character(mixamo)
    assert np.ptp(character.vertices[:, 1]) == pytest.approx(1.25 * np.ptp(plain.vertices[:, 1]), rel=1e-3)
    assert character.joint_map == plain.joint_map


@pytest.mark.parametrize("version", [0, 1])
def test_a_vrm_files_humanoid_map_names_the_bones(rig_nodes, tmp_path, version):
    """Its author chose the twist bones as elbows, which no search would, and gave every bone the same name."""
    rig, path = rig_nodes("daz"), tmp_path / "hero.vrm"
    write_character(path, rig)
    limbs = {"UpperLeg": "ThighBend", "LowerLeg": "Shin", "Foot": "Foot"}
    limbs |= {"UpperArm": "ShldrBend", "LowerArm": "ForearmTwist", "Hand": "hand"}
    names = {side + bone: side[0] + name for side in ("left", "right") for bone, name in limbs.items()}
    names |= {"hips": "hip", "spine": "abdomenLower", "chest": "chestUpper", "head": "head"}
    glb, bones = read_glb(path), {bone: {"node": list(rig).index(name)} for bone, name in names.items()}
    listed = [{"bone": bone} | entry for bone, entry in (bones | {"upperChest": {"node": -1}}).items()]
    extension, content = [("VRM", listed), ("VRMC_vrm", bones)][version]
    glb.document["extensions"] = {extension: {"humanoid": {"humanBones": content}}}
    glb.write(path)
    assert avatar.read_character(path).joint_map["left_elbow"] == "lForearmTwist"
    assert avatar.read_character(path, {"left_elbow": "lForearmBend"}).joint_map["left_elbow"] == "lForearmBend"
    for node in glb.document["nodes"]:
        node["name"] = "bone"
    glb.write(path)
    found = {joint: list(rig)[node] for joint, node in avatar.read_character(path).rig.bones.items()}
    assert (found["right_elbow"], found["spine3"]) == ("rForearmTwist", "chestUpper")
    assert len(set(found.values())) == len(found)


def test_earlier_animations_are_kept_after_the_new_one(mixamo, walk):
    main(["animate", "walk.npz", "--character", "hero.glb", "-o", "once.glb"])
    main(["animate", "walk.npz", "--character", "once.glb", "-o", "twice.glb", "--fps", "10"])
    once, twice = (read_glb(Path(name)).document["animations"] for name in ("once.glb", "twice.glb"))
    assert twice[1:] == once


def test_a_joint_map_overrides_the_search(mixamo):
    assert avatar.read_character(mixamo, {"head": "HeadTop_End"}).joint_map["head"] == "HeadTop_End"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["nodes"][-1].pop("skin"), "has no skeleton"),
        (lambda file: file.update(extensionsRequired=["EXT_mesh_gpu_instancing"]), "EXT_mesh_gpu_inst"),
        (lambda file: file.update(images=[{"uri": "skin.png"}]), "separate file 'skin.png'"),
        (lambda file: file["nodes"][5].update(children=[0]), "in its tree twice"),
        (lambda file: file["accessors"][0].update(count=10**9), "over the limit"),
        (lambda file: file["accessors"][0].update(count=10**4), "does not hold its 10,000 elements"),
        (lambda file: file["meshes"][0].clear(), "not valid glTF"),
        (lambda file: file["nodes"][3].update(children=[4]), "not in its scene"),
    ],
)
def test_unusable_characters_are_refused(mixamo, change, message):
    glb = read_glb(mixamo)
    change(glb.document)
    glb.write(mixamo)
    with pytest.raises(ValueError, match=f"hero.glb.*({message})"):
        avatar.read_character(mixamo)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hero.glb", "-o", "hero.glb"], "also an input"),
        (["hero.glb", "--height", "1.7"], "brings its own body"),
        (["hero.glb", "--joints", "head=Skull"], "no joint 'Skull'"),
        (["walk.npz"], "not binary glTF"),
        (["cut.glb"], "cut short"),
    ],
)
def test_mistakes_get_one_line(mixamo, arguments, message):
    Path("cut.glb").write_bytes(mixamo.read_bytes()[:-100])
    with pytest.raises(SystemExit, match=message):
        main(["animate", "walk.npz", "--character", *arguments])
    assert not Path("walk.glb").exists()
