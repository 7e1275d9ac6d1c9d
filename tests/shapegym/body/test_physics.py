import copy

import mujoco
import numpy as np
import pytest

from shapegym import BODY_SHAPES, JOINT_NAMES, LINKS, SPLITS, BodyShape
from shapegym.body.anatomy import MIRROR_JOINTS, MIRROR_LINKS, MIRROR_SIGNS
from shapegym.body.model import build_body

BASE = build_body(BodyShape()).model
every_body = pytest.mark.parametrize("shape", BODY_SHAPES, ids=str)


def standing(model):
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    return data


def test_the_grid_and_its_splits():
    assert {(s.legs, s.arms) for s in BODY_SHAPES} == {(i / 4, j / 4) for i in range(2, 9) for j in range(2, 7)}
    for kind in ("interpolation", "extrapolation"):
        assert sorted(SPLITS[f"{kind}-train"] + SPLITS[f"{kind}-test"]) == sorted(BODY_SHAPES)
    assert not set(SPLITS["between"]) & set(BODY_SHAPES)


def test_the_base_body():
    limbs = ("upper_arm", "forearm", "hand", "thigh", "shin", "foot")
    assert set(LINKS) == {"pelvis", "torso", "head"} | {f"{s}_{limb}" for s in ("left", "right") for limb in limbs}
    assert tuple(BASE.body(i).name for i in range(1, BASE.nbody)) == LINKS
    assert tuple(BASE.actuator(i).name for i in range(BASE.nu)) == JOINT_NAMES
    assert BASE.nu == 28 and BASE.jnt_limited[1:].all()
    assert BASE.body_mass.sum() == pytest.approx(50, abs=3)
    assert standing(BASE).geom("head").xpos[2] + BASE.geom("head").size[0] == pytest.approx(1.65, abs=0.02)


@every_body
def test_mass_and_inertia_follow_the_scaling_law(shape):
    model = build_body(shape).model
    for link in LINKS:
        scale = shape.legs if link.endswith(("thigh", "shin", "foot")) else shape.arms if "_" in link else 1
        np.testing.assert_allclose(model.body(link).mass, BASE.body(link).mass * scale**3, rtol=1e-9)
        np.testing.assert_allclose(model.body(link).inertia, BASE.body(link).inertia * scale**5, rtol=1e-9)


@every_body
def test_strength_follows_the_documented_law(shape):
    model = build_body(shape).model
    weight, stature = model.body_mass.sum() / BASE.body_mass.sum(), (0.86 * shape.legs + 0.79) / 1.65
    laws = {"neck": 1, "abdomen": weight, "shoulder": weight * shape.arms, "elbow": weight * shape.arms}
    for name in JOINT_NAMES:
        law = next((value for part, value in laws.items() if part in name), weight * stature)
        np.testing.assert_allclose(model.actuator(name).forcerange, BASE.actuator(name).forcerange * law)
        np.testing.assert_allclose(model.actuator(name).gainprm, BASE.actuator(name).gainprm * law)


@every_body
def test_it_stands_with_only_its_feet_touching_anything(shape):
    model = build_body(shape).model
    data, touched = standing(model), set()
    for _ in range(60):
        mujoco.mj_step(model, data)
        touched |= {tuple(model.body(b).name for b in pair) for pair in model.geom_bodyid[data.contact.geom]}
    assert touched == {("world", "left_foot"), ("world", "right_foot")}
    assert data.qpos[2] > 0.97 * model.key_qpos[0, 2]


@every_body
@pytest.mark.parametrize(("cone", "tolerance"), [("PYRAMIDAL", 1e-3), ("ELLIPTIC", 1e-9)])
def test_left_and_right_mirror(shape, cone, tolerance):
    # The body is exactly symmetric. MuJoCo's friction pyramid, which the environments use, is only nearly so.
    model = copy.copy(build_body(shape).model)
    model.opt.cone = getattr(mujoco.mjtCone, f"mjCONE_{cone}")
    targets = model.key_ctrl[0] + np.random.default_rng(0).normal(0, 0.2, 28)
    positions = []
    for ctrl in (targets, targets[MIRROR_JOINTS] * MIRROR_SIGNS):
        data = standing(model)
        data.ctrl, data.qpos[2] = ctrl, data.qpos[2] + 0.05
        mujoco.mj_step(model, data, 20)
        positions.append(data.xpos[1:].copy())
    assert abs(positions[0] - positions[1]).max() > 0.02
    np.testing.assert_allclose(positions[0], positions[1][MIRROR_LINKS] * [1, -1, 1], atol=tolerance)


def test_self_collision_is_on():
    data = standing(BASE)
    data.qpos[2] += 1
    data.joint("left_hip_abduct").qpos = -0.3
    mujoco.mj_forward(BASE, data)
    assert data.ncon > 0


def test_every_scale_within_the_ranges_builds():
    for legs, arms in np.random.default_rng(0).uniform((0.5, 0.5), (2, 1.5), (100, 2)):
        assert build_body(BodyShape(legs, arms)).sizes.legs == legs


def test_a_scale_outside_the_ranges_is_accepted_only_if_the_body_can_stand():
    assert build_body(BodyShape(2.5, 0.4)).sizes.mass > 200
    with pytest.raises(ValueError, match=r"cannot stand.*ground"):
        build_body(BodyShape(0.3, 3))


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf, 1e6, "1", None])
def test_an_impossible_scale_is_named(scale):
    with pytest.raises(ValueError, match="arms must be a scale factor"):
        BodyShape(1, scale)


def test_extreme_actions_give_no_instability(python, root):
    assert python(root / "scripts/check_stability.py", "--steps", 21000, "--copies", 3).startswith("21,000 steps, 0 d")
