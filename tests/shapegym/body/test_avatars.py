import json
import pickle
import shutil

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import avatar
import shapegym
from shapegym import BodyShape, sample_avatars
from shapegym.body.isaac import isaac_mjcf
from shapegym.body.model import build_body
from shapegym.body.selection import parse_shapes
from shapegym.envs.contract import trained_on


@pytest.fixture(scope="module")
def model():
    return avatar.load()


@pytest.fixture(scope="module")
def adults():
    return sample_avatars(12, seed=3)


def straight(shape):
    model = build_body(shape).model
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return model, data


@pytest.mark.parametrize(("seed", "spread"), [(0, 0.0), (1, 1.0), (2, 1.0), (3, 1.4)])
def test_a_body_is_as_tall_and_heavy_as_its_avatar_and_has_its_bones(model, seed, spread):
    code = model.sample_shape(seed, spread=spread)
    mesh, joints = model.mesh(code, spacing=0.012), dict(zip(avatar.JOINT_NAMES, model.joints(code), strict=True))
    compiled, data = straight(BodyShape.from_avatar(model, code))
    assert data.geom("left_foot").xpos[2] == pytest.approx(compiled.geom("left_foot").size[2])
    assert data.geom("head").xpos[2] + compiled.geom("head").size[0] == pytest.approx(mesh.extents[1], abs=0.01)
    assert compiled.body_mass.sum() == pytest.approx(1000 * mesh.volume, rel=0.04)
    for link, start, end in (("shin", "hip", "knee"), ("forearm", "shoulder", "elbow"), ("hand", "elbow", "hand")):
        bone = np.linalg.norm(joints[f"left_{end}"] - joints[f"left_{start}"])
        assert -compiled.body(f"right_{link}").pos[2] == pytest.approx(bone, abs=0.001)


def test_girth_follows_the_field_and_strength_the_mass(model):
    codes = (model.swap_shapes(np.zeros(96), model.sample_shape(seed)) for seed in range(8))
    bodies = sorted((build_body(BodyShape.from_avatar(model, code)) for code in codes), key=lambda b: b.sizes.mass)
    light, heavy = bodies[0], bodies[-1]
    assert heavy.model.geom("left_upper_arm").size[0] > 1.05 * light.model.geom("left_upper_arm").size[0]
    torques = [body.model.actuator("abdomen_flex").forcerange[1] / body.sizes.mass for body in (light, heavy)]
    base = build_body(BodyShape())
    assert torques == pytest.approx([200 / base.sizes.mass] * 2)


def test_adults_stand_and_share_the_base_bodys_structure(adults):
    base = build_body(BodyShape()).model
    for shape in adults:
        compiled, sizes = build_body(shape).model, build_body(shape).sizes
        for name in ("geom_type", "geom_bodyid", "geom_quat", "jnt_axis", "jnt_range"):
            np.testing.assert_array_equal(getattr(compiled, name), getattr(base, name))
        assert (sizes.upper_arm_length + sizes.forearm_length) / 0.545 == pytest.approx(shape.arms)
        assert (sizes.thigh_length + sizes.shin_length) / 0.79 == pytest.approx(shape.legs)
    exported = mujoco.MjModel.from_xml_string(isaac_mjcf(shape))
    np.testing.assert_allclose(exported.body_mass, compiled.body_mass)


def test_shapes_stay_values(adults, model):
    copies = pickle.loads(pickle.dumps(adults))
    assert copies == adults and len({*copies, *adults}) == len(adults)
    twin = BodyShape(adults[0].legs, adults[0].arms)
    assert twin != adults[0] and sorted([adults[0], twin]) == [twin, adults[0]]
    assert BodyShape.from_avatar(model) == BodyShape.from_avatar(avatar.load(), np.zeros(96))


def test_names_find_bodies_again_and_no_seed_gives_an_evaluation_body(adults):
    assert parse_shapes([str(adults[5])]) == (adults[5],) and sample_avatars(2, seed=3) == adults[:2]
    held_out = parse_shapes(["avatar-test-0", "avatar-test-1"])
    assert not {s.legs for s in held_out} & {s.legs for seed in (0, 1) for s in sample_avatars(2, seed)}


def test_a_personal_avatar_is_not_mistaken_for_the_average_body(model, tmp_path):
    shutil.copytree(model.path.parent, tmp_path / "me")
    personal = BodyShape.from_avatar(avatar.load(tmp_path / "me"))
    assert personal.name != BodyShape.from_avatar(model).name
    assert pickle.loads(pickle.dumps(personal)).physique.model.path == tmp_path / "me/sdf.onnx"


@pytest.mark.parametrize(
    ("code", "message"), [(np.zeros(95), "96"), (np.full(96, np.nan), "finite"), (np.full(96, 60.0), "about 3")]
)
def test_shapes_of_no_human_are_refused(model, code, message):
    with pytest.raises(ValueError, match=message):
        BodyShape.from_avatar(model, code)


def test_randomization_conditions_on_each_avatar(adults):
    env = shapegym.ShapeConditioning(shapegym.ShapeRandomization(gym.make("ShapeReach-v0"), shapes=adults))
    seen = set()
    for seed in range(12):
        observation, info = env.reset(seed=seed)
        seen.add(info["shape"])
        assert observation[-1] == pytest.approx(env.unwrapped.model.body_mass.sum())
    assert len(seen) > 5 and seen <= set(adults)
    assert gym.make("ShapeReach-v0", shape=adults[0]).reset()[1]["shape"] == adults[0]


def test_a_report_names_avatars_and_knows_which_were_trained_on(adults):
    policy = shapegym.load_policy("location/direct")
    policy.contract.update(json.loads(json.dumps(trained_on([adults[0], BodyShape()]))))
    policy.contract["trained_ranges"] = {"legs": [0.5, 2], "arms": [0.5, 1.5]}
    report = shapegym.evaluate(policy, shapes=[*adults[:3], BodyShape()], episodes=2)
    assert report.success >= 0.75 and report.trained_shapes == (adults[0], BodyShape())
    assert [body["avatar"] for body in report.to_dict()["bodies"]] == ["avatar-3-0", "avatar-3-1", "avatar-3-2", None]
