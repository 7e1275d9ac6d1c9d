from contextlib import closing
from dataclasses import fields, replace

import mujoco
import numpy as np
import pytest
import trimesh
from imageio_ffmpeg import count_frames_and_secs
from PIL import Image

import avatar
import avatar.cli
from avatar.motion.samples import sample_motions
from avatar.runtime.skin import Skin
from shapegym import BodyShape, as_motion, sample_avatars
from shapegym.body.anatomy import JOINT_HIGH, JOINT_LOW
from shapegym.body.avatars import read_avatar
from shapegym.body.model import build_body
from shapegym.body.motion import body_pose
from shapegym.body.shape import SPLITS
from shapegym.body.skin import Painted, body_skin, character_shape
from shapegym.cli import main
from shapegym.playback.take import record
from shapegym.render.display import Display
from shapegym.render.mannequin import mannequin
from shapegym.render.scene import Figure

# The avatar's joint at each link's origin.
JOINTS = ["pelvis", "spine1", "neck"] + [
    f"{side}_{joint}"
    for limb in (("shoulder", "elbow", "hand"), ("hip", "knee", "ankle"))
    for side in ("left", "right")
    for joint in limb
]
SHAPES = [BodyShape(0.5, 1.5), BodyShape(2, 0.5), "avatar"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("me.npy", sample_avatars(1)[0].physique.shape)
    return tmp_path


@pytest.fixture
def shape(request):
    return read_avatar("me.npy") if request.param == "avatar" else request.param


def run(line):
    main(line.split())


def links(shape, qpos):
    """The links' origins in the avatar's frame."""
    model = build_body(shape).model
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return data.xpos[1:, [1, 2, 0]]


@pytest.mark.parametrize("shape", SHAPES, indirect=True, ids=str)
def test_a_motion_has_its_joints_where_the_links_are(shape):
    random = np.random.default_rng(0)
    qpos = np.hstack([random.normal(size=(20, 7)), random.uniform(JOINT_LOW, JOINT_HIGH, (20, 28))])
    joints = as_motion(shape, qpos).joints()[:, [avatar.JOINT_NAMES.index(name) for name in JOINTS]]
    np.testing.assert_allclose(joints, [links(shape, frame) for frame in qpos], atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES, indirect=True, ids=str)
def test_a_skin_stands_on_the_floor_and_is_the_size_of_its_body(shape):
    body = build_body(shape)
    surface = body_skin(shape).posed(*body_pose(shape, body.model.key_qpos[0]))
    assert surface.bounds[:, 1] == pytest.approx([0, mannequin(shape).height], abs=0.015)
    assert 1000 * surface.volume == pytest.approx(body.sizes.mass, rel=0.05 if shape.physique else 0.3)
    unshaded = trimesh.Trimesh(surface.vertices, surface.faces, process=False)
    assert np.mean(np.vecdot(surface.vertex_normals, unshaded.vertex_normals) > 0.8) > 0.95


def test_toes_bend_instead_of_going_through_the_floor():
    shape = read_avatar("me.npy")
    model = build_body(shape).model
    data = mujoco.MjData(model)
    data.qpos[7:] = model.key_qpos[0, 7:]
    for side in ("left", "right"):
        data.joint(f"{side}_ankle_flex").qpos = -0.6
    mujoco.mj_kinematics(model, data)
    data.qpos[2] -= (
        data.geom("left_foot").xpos[2] - np.abs(data.geom("left_foot").xmat[6:]) @ model.geom("left_foot").size
    )
    pose, translation = body_pose(shape, data.qpos)
    assert body_skin(shape).posed_vertices(pose, translation)[:, 1].min() > -0.012
    pose[[10, 11]] = 0
    assert body_skin(shape).posed_vertices(pose, translation)[:, 1].min() < -0.015


def test_skins_are_drawn_where_the_mannequin_is_in_their_own_colours():
    shape = read_avatar("me.npy")
    skin, figure = body_skin(shape), Figure(shape, build_body(shape).model.key_qpos[0])
    colours = np.where(skin.vertices[:, 1:2] > 0, (255, 0, 0), (0, 255, 0)).astype(np.uint8)
    with closing(Display("rgb_array", 90, 120)) as display:
        plain_fields = [getattr(skin, field.name) for field in fields(Skin)]
        texture = Image.new("RGB", (64, 64), (255, 0, 0))
        texture.paste((0, 255, 0), (0, 32, 64, 64))  # the legs are in the lower half
        worn = (None, skin, Painted(*plain_fields, colours), replace(skin, texture=texture), None)
        bare, plain, *coloured, again = (
            display.draw_figures([replace(figure, skin=each)]).astype(int) for each in worn
        )
    np.testing.assert_array_equal(bare, again)
    assert 0.01 < (np.abs(bare - plain).max(axis=2) > 30).mean() < 0.15
    for painted in coloured:
        red, green = (np.nonzero(painted[..., own] > painted[..., 2] + 80)[0] for own in (0, 1))
        assert min(len(red), len(green)) > 100 and red.mean() + 10 < green.mean()


@pytest.mark.parametrize("shape", SPLITS["corners"] + SPLITS["base"], ids=str)
def test_the_shoulders_of_a_scaled_body_slope_down_from_its_neck(shape):
    skin = body_skin(shape)
    pose, _ = body_pose(shape, build_body(shape).model.key_qpos[0])
    (x, y, _), (width, _, _) = skin.posed_vertices(pose).T, skin.joints[16]
    beside_neck, at_joint = (y[np.abs(x - across) < 0.01].max() for across in (0.11, width))
    assert at_joint < beside_neck - 0.01 and at_joint < skin.joints[12, 1] - 0.015


def test_two_commands_take_a_scan_to_a_glb_of_that_body_getting_up(data_folder, validate_gltf, play_gltf):
    avatar.cli.main(["fit", str(data_folder / "meshes/VH_M_Skin.glb"), "-o", "man.json"])
    run("play getup --avatar man.json -o man.glb")
    shape = read_avatar("man.json")
    (take,) = record("getup", [shape])
    assert take.outcome == "succeeded"
    for frame in (0, 20, 45, 240):
        played = play_gltf("man.glb", frame / 30)
        np.testing.assert_allclose([played.places[name] for name in JOINTS], links(shape, take.qpos[frame]), atol=1e-4)
    assert played.vertices[:, 1].max() == pytest.approx(1.83, abs=0.1)
    assert validate_gltf("man.glb") == []


def test_bvh_holds_the_chosen_seconds_of_the_rollout_and_video_shows_skins():
    run("play location/direct --avatar me.npy --start 1 --stop 2 -o me.bvh")
    (take,) = record("location/direct", [read_avatar("me.npy")])
    np.testing.assert_allclose(avatar.read_motion("me.bvh").joints(), take.motion().joints()[30:61], atol=1e-4)
    run("play reach --shapes me.npy 0.5,1.5 --skin --stop 0.1 --size 64 48 -o two.mp4")
    assert count_frames_and_secs("two.mp4")[0] == 4


def test_a_character_gets_a_body_with_its_own_limbs(play_gltf):
    shape = read_avatar("me.npy")
    avatar.write_animation(body_skin(shape), avatar.Motion(np.zeros((1, 24, 3)), [[0, 1, 0]], 30), "rig.glb")
    found = character_shape(avatar.read_character("rig.glb"))
    assert (found.legs, found.arms) == pytest.approx((shape.legs, shape.arms), abs=0.04)
    run("play reach --character rig.glb --stop 2 -o out.glb")
    (take,) = record("reach", [found])
    places = play_gltf("out.glb", 2.0).places
    np.testing.assert_allclose([places[name] for name in JOINTS], links(found, take.qpos[60]), atol=0.07)


def test_the_sample_motions_need_no_download():
    assert set(sample_motions()) >= {"get-up", "reach", "walk", "run", "jump", "kick", "punch", "dance", "crawl"}
    rising, walk = (avatar.read_motion(name).translations for name in ("get-up", "walk"))
    assert rising[0, 1] < 0.4 and rising[-1, 1] > 0.8 and walk[-1, 2] > 2.5
    avatar.cli.main(["animate", "walk", "--spacing", "0.02"])
    assert trimesh.load("walk.glb").geometry


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("play reach --avatar me.npy --legs 2 -o a.glb", "not both"),
        ("play reach --avatar nobody.json -o a.glb", "nobody.json"),
        ("play reach --shapes corners -o a.bvh", "one episode of one body"),
        ("play reach --character rig.glb -o rig.glb", "input"),
        ("play reach --character rig.glb -o a.glb", "rig.glb"),
        ("play reach --web -o a.glb", "writes no file"),
        ("evaluate reach --avatar fit.json --output fit.json", "input"),
        ("evaluate reach --shapes fit.json", "not a fit"),
    ],
)
def test_mistakes_get_one_line_and_change_no_file(line, message, folder):
    for name in ("rig.glb", "fit.json"):
        (folder / name).write_text("mine")
    with pytest.raises(SystemExit, match=message):
        run(line)
    assert {path.name for path in folder.iterdir()} == {"me.npy", "rig.glb", "fit.json"}
    assert (folder / "rig.glb").read_text() == (folder / "fit.json").read_text() == "mine"
