"""Bodies that differ in torso, girth or between their sides, everywhere that a shape goes."""

import json
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import shapegym
from avatar.skeleton import JOINT_INDEX
from shapegym import JOINT_NAMES, LINKS, BodyShape
from shapegym.body.model import build_body
from shapegym.body.motion import body_pose
from shapegym.body.selection import parse_shapes
from shapegym.body.skin import body_skin, character_skin
from shapegym.cli import main
from shapegym.envs.contract import policy_contract
from shapegym.evaluation.heat_map import heat_maps
from shapegym.motions.table import reference_frames
from shapegym.sim.mjx.model import VARYING, compile_model
from shapegym.training.skills.recipe import SkillRecipe

BASE = build_body(BodyShape()).model
ODD = BodyShape(1.2, 0.9, torso=1.3, girth=0.8, arm_asymmetry=-0.2, leg_asymmetry=0.15)


def posed(model, qpos=None):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    if qpos is not None:
        data.qpos = qpos
    mujoco.mj_forward(model, data)
    return data


def bent(shape):
    """`qpos` (2, 35) with every hinge away from its standing angle."""
    qpos = np.tile(build_body(shape).model.key_qpos[0], (2, 1))
    qpos[:, 7:] += np.random.default_rng(0).normal(0, 0.3, (2, 28))
    return qpos


def test_torso_scales_the_trunks_length_and_mass_and_leaves_the_limbs():
    body, base = build_body(BodyShape(torso=1.4)), build_body(BodyShape())
    assert body.sizes.torso_length == pytest.approx(1.4 * base.sizes.torso_length)
    heights = [posed(model).body("head").xpos[2] - model.key_qpos[0, 2] for model in (body.model, BASE)]
    assert heights[0] == pytest.approx(1.4 * heights[1])
    np.testing.assert_allclose(body.model.body_mass[1:] / BASE.body_mass[1:], [1.4, 1.4] + [1] * 13)
    np.testing.assert_allclose(body.model.geom_size, BASE.geom_size)


@pytest.mark.parametrize("girth", [0.6, 1.5])
def test_girth_scales_every_solids_thickness_and_no_height(girth):
    model = build_body(BodyShape(girth=girth)).model
    for index in range(1, model.ngeom):
        across = slice(1, 3) if model.geom_type[index] == mujoco.mjtGeom.mjGEOM_BOX else 0
        np.testing.assert_allclose(model.geom_size[index, across], girth * BASE.geom_size[index, across])
    ours, base = posed(model), posed(BASE)
    np.testing.assert_allclose(ours.xpos[:, 2], base.xpos[:, 2])
    crowns = [data.geom("head").xpos[2] + data.model.geom("head").size[0] for data in (ours, base)]
    assert crowns[0] == pytest.approx(crowns[1])
    assert model.body_mass.sum() == pytest.approx(girth**2 * BASE.body_mass.sum(), rel=0.1)


@pytest.mark.parametrize(("link", "mean", "ratio"), [("forearm", 0.9, 0.8), ("shin", 1.2, 1.15), ("foot", 1.2, 1.15)])
def test_an_asymmetry_is_the_left_limbs_scale_over_the_rights(link, mean, ratio):
    model = build_body(ODD).model
    left, right, base = model.body(f"left_{link}"), model.body(f"right_{link}"), BASE.body(f"left_{link}")
    assert left.pos[2] == pytest.approx(ratio * right.pos[2])
    assert (left.pos[2] + right.pos[2]) / 2 == pytest.approx(mean * base.pos[2])
    assert left.mass[0] == pytest.approx(ratio**3 * right.mass[0])


def test_strength_follows_the_documented_law():
    model = build_body(ODD).model
    weight, short = model.body_mass.sum() / BASE.body_mass.sum(), 1.2 / 1.075
    on = {scale: (0.86 * scale + 0.56 * 1.3 + 0.23) / 1.65 for scale in (short, 1.15 * short)}
    knee = np.degrees(BASE.joint("left_knee").range[0] - model.joint("left_knee").range[0])
    laws = {
        "neck_flex": 0.8**3,
        "abdomen_flex": weight * 1.3,
        "left_elbow": weight * 0.8,
        "right_elbow": weight * 1.0,
        "right_knee": weight * on[short],
        "left_hip_abduct": weight * on[1.15 * short],
        "left_knee": weight * on[1.15 * short] * (1 + knee / 25),
    }
    for name, law in laws.items():
        np.testing.assert_allclose(model.actuator(name).forcerange, law * BASE.actuator(name).forcerange)


@pytest.mark.parametrize("asymmetry", [-1 / 3, -0.1, 0.02, 0.25, 0.5])
def test_unequal_legs_stand_flat_and_stay_up_under_the_zero_action(asymmetry):
    env = gym.make("ShapeReach-v0", leg_asymmetry=asymmetry)
    env.reset(seed=0)
    model = env.unwrapped.model
    data = posed(model)
    for foot in ("left_foot", "right_foot"):
        assert data.geom(foot).xpos[2] == pytest.approx(model.geom(foot).size[2])
        np.testing.assert_allclose(data.geom(foot).xmat, np.eye(3).ravel(), atol=1e-9)
    assert (model.jnt_range[1:, 0] < data.qpos[7:]).all() and (data.qpos[7:] < model.jnt_range[1:, 1]).all()
    for _ in range(120):
        env.step(np.zeros(len(JOINT_NAMES)))
    assert env.unwrapped.episodes.sim.state().standing.all()


def test_every_body_in_the_documented_ranges_builds():
    ranges = {"legs": (0.75, 2), "arms": (0.5, 1.25), "torso": (0.7, 1.5), "girth": (0.6, 1.5)}
    ranges |= {"arm_asymmetry": (-0.2, 0.25), "leg_asymmetry": (-0.2, 0.25)}
    env = shapegym.ShapeRandomization(gym.make("ShapeReach-v0"), ranges=ranges)
    shapes = [env.reset(seed=seed)[1]["shape"] for seed in range(60)]
    for name, (low, high) in ranges.items():
        values = [getattr(shape, name) for shape in shapes]
        assert low <= min(values) < low + 0.2 * (high - low) and high - 0.2 * (high - low) < max(values) <= high


@pytest.mark.parametrize("keywords", [{"torso": 0}, {"girth": np.nan}, {"arm_asymmetry": -1}, {"leg_asymmetry": 0.6}])
def test_an_impossible_value_is_named(keywords):
    with pytest.raises(ValueError, match=f"{next(iter(keywords))} must be"):
        BodyShape(**keywords)


def test_an_avatar_takes_no_variation():
    with pytest.raises(ValueError, match="takes no girth"):
        replace(shapegym.sample_avatars(1)[0], girth=1.2)


def test_no_two_bodies_share_a_name():
    shapes = [BodyShape(), BodyShape(torso=1.2), BodyShape(girth=1.2), BodyShape(arm_asymmetry=0.2)]
    shapes += [BodyShape(leg_asymmetry=0.2), BodyShape(leg_asymmetry=-0.2)]
    for name in (str, repr, lambda shape: shape.label, lambda shape: json.dumps(shape.to_json())):
        assert len(set(map(name, shapes))) == len(shapes)
    assert (str(shapes[0]), shapes[0].label, shapes[0].to_json()) == ("legs 1, arms 1", "legs1_arms1", [1, 1])
    assert BodyShape(**ODD.to_json()) == ODD


def test_words_on_the_command_line():
    words = ["1.2,0.9,torso=1.3,girth=0.8,arm-asymmetry=-0.2,leg_asymmetry=0.15", "girth=2,legs=1.5"]
    assert parse_shapes(words) == (ODD, BodyShape(1.5, girth=2))
    for word in ("1,1,1.2", "1,girth=2", "neck=2", "1,1,legs=2", "girth=thick"):
        with pytest.raises(ValueError, match="LEGS,ARMS with any of torso"):
            parse_shapes([word])


def test_keywords_survive_a_spec_and_a_range_of_another_field():
    spec = gym.make("ShapeReach-v0", shape=ODD).spec
    assert gym.make(EnvSpec.from_json(spec.to_json())).unwrapped.shape == ODD
    env = gym.make("ShapeReach-v0", conditioning=True, **ODD.keywords)
    observation, info = shapegym.ShapeRandomization(env, ranges={"girth": (1.1, 1.2)}).reset(seed=0)
    assert 1.1 < info["shape"].girth < 1.2 and replace(info["shape"], girth=0.8) == ODD
    np.testing.assert_allclose(observation[-8:-1], [1.2, 0.9, 0.48, 0.468, 0.2475, 0.243, 0.637], rtol=1e-6)


@pytest.mark.parametrize(
    ("training", "seen"),
    [
        ({"shapes": "all"}, [True, False, False]),
        ({"ranges": {"legs": (0.5, 2)}}, [True, False, False]),
        ({"ranges": {"girth": (1.1, 1.3)}}, [False, True, False]),
        ({"shapes": [BodyShape(leg_asymmetry=0.1)]}, [False, False, True]),
    ],
)
def test_a_report_tells_them_from_grid_bodies(training, seen):
    def policy(observation):
        return np.zeros((len(observation), len(JOINT_NAMES)))

    episodes = gym.make_vec("ShapeReach-v0", 1, conditioning=True, **training).episodes
    policy.contract = json.loads(json.dumps(policy_contract("ShapeReach-v0", episodes)))
    shapes = [BodyShape(), BodyShape(girth=1.2), BodyShape(leg_asymmetry=0.1)]
    report = shapegym.evaluate(policy, "ShapeReach-v0", shapes=shapes, episodes=1, episode_seconds=1, threads=1)
    assert [body["trained_on"] for body in report.to_dict()["bodies"]] == seen
    assert [(row["girth"], row["leg_asymmetry"]) for row in report] == [(1, 0), (1.2, 0), (1, 0.1)]
    assert "torso" not in report[0]
    figure = heat_maps("", shapes, {"success": report.values("success")})
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(map(str, shapes))


def test_the_exported_file_is_the_simulated_body(tmp_path):
    main(["export", "1,1,torso=1.2,leg_asymmetry=0.2", str(tmp_path)])
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "legs1_arms1_torso1.2_leg_asymmetry0.2.xml"))
    simulated = build_body(BodyShape(torso=1.2, leg_asymmetry=0.2)).model
    np.testing.assert_array_equal(posed(model).geom_xpos, posed(simulated).geom_xpos)
    assert len(model.numeric("shape").data) == 8


def test_mjx_is_given_all_that_differs_from_the_base_body():
    base, odd = (compile_model(shape, "discrete") for shape in (BodyShape(), ODD))
    for name in VARYING:
        setattr(base, name, getattr(odd, name))
    first, second = (posed(model, bent(ODD)[0]) for model in (base, odd))
    for data in (first, second):
        data.ctrl = np.resize([-2.0, 2.0, -2.0], len(JOINT_NAMES))  # into the hinges' stops
        mujoco.mj_step(data.model, data, 20)
    np.testing.assert_allclose(first.qpos, second.qpos, atol=1e-3)


def test_a_motion_and_a_reference_put_the_links_where_mujoco_does():
    qpos = bent(ODD)
    links = posed(build_body(ODD).model, qpos[0]).xpos[1:]
    np.testing.assert_allclose(reference_frames(ODD, qpos)["links"][0], links, atol=1e-6)
    joints = shapegym.as_motion(ODD, qpos).joints()[0][:, [2, 0, 1]]
    for side in ("left", "right"):
        for link, joint in (("forearm", "elbow"), ("hand", "hand"), ("shin", "knee"), ("foot", "ankle")):
            np.testing.assert_allclose(
                joints[JOINT_INDEX[f"{side}_{joint}"]], links[LINKS.index(f"{side}_{link}")], atol=1e-5
            )


def test_skins_stand_on_both_soles():
    shape, average = BodyShape(leg_asymmetry=0.2, torso=1.2), body_skin(BodyShape(), 0.03)
    character = type("Character", (SimpleNamespace,), {"__hash__": object.__hash__})(**vars(average), colours=None)
    pose = body_pose(shape, build_body(shape).model.key_qpos[0])
    for skin in (body_skin(shape, 0.03), character_skin(character, shape)):
        vertices = skin.posed_vertices(*pose)
        soles = [vertices[sign * vertices[:, 0] > 0, 1].min() for sign in (1, -1)]
        np.testing.assert_allclose(soles, 0, atol=0.01)


def test_a_skin_is_as_thick_as_its_body():
    def depth(girth):
        vertices = body_skin(BodyShape(girth=girth), 0.03).vertices
        return np.ptp(vertices[np.abs(vertices[:, 1] - 0.2) < 0.03, 2])

    assert depth(1.4) == pytest.approx(1.4 * depth(1), rel=0.05)


def test_skills_draw_bodies_between_varied_ones_and_refuse_unequal_legs():
    random = np.random.default_rng(0)
    bodies = SkillRecipe(shapes=("girth=1.2", "girth=1.4"), between=3, avatars=0).bodies(random)
    assert len(set(bodies)) == 5 and all(1.2 <= body.girth <= 1.4 for body in bodies)
    with pytest.raises(ValueError, match="equal legs"):
        SkillRecipe(shapes=("leg_asymmetry=0.1",)).bodies(random)
