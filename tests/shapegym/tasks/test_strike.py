"""Strike's box and rules, checked from plain MuJoCo data."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from shapegym import JOINT_NAMES, LINKS
from shapegym.body.geometry import stature

ROW = np.array([0])


def made(**options):
    env = gym.make("ShapeStrike-v0", **options).unwrapped
    env.reset(seed=0)
    return env, env.episodes.sim


def hold(env, poses):
    """Step through (the body's qpos, the box's pose) in place of physics, and give the last step."""
    sim = env.episodes.sim
    for qpos, box in poses:
        sim.step = lambda *_: sim.place(ROW, qpos[None], props={"box": np.array([box])}) or np.array([False])  # noqa: B023
        step = env.step(np.zeros(28))
    return step


def standing(env):
    return env.model.key_qpos[0, :35] - 0.001 * np.eye(35)[2]


def test_the_box_fits_the_body_and_stands_upright_at_any_bearing():
    envs = gym.make_vec("ShapeStrike-v0", 200, shapes="corners", threads=1)
    envs.reset(seed=0)
    state = envs.episodes.sim.state()
    for body in envs.episodes.sim.bodies[:4]:
        box = body.model.body("box")
        size = 2 * body.model.geom_size[box.geomadr[0]]
        np.testing.assert_allclose(size, np.array([0.25, 0.25, 1.1]) * stature(body.shape))
        assert box.mass[0] == pytest.approx(body.model.body_subtreemass[1] / 5) and box.dofnum[0] == 6
    x, y, _ = state.props["box"].position.T
    distance = np.hypot(x, y) / np.sqrt(state.body.legs)
    assert 2 <= distance.min() < 2.1 and 4.9 < distance.max() <= 5 and envs.episodes.length == 300
    assert np.histogram(np.arctan2(y, x), 8, (-np.pi, np.pi))[0].min() > 12
    before = state.props["box"].position.copy()
    for _ in range(3):
        envs.step(np.zeros((200, 28)))
    np.testing.assert_allclose(state.props["box"].position, before, atol=0.003)


def test_it_is_a_foul_just_when_a_forbidden_link_touches_the_box():
    (env, sim), random, seen = made(), np.random.default_rng(0), set()
    for _ in range(250):
        env.reset()
        qpos = standing(env)
        qpos[2] += 1
        qpos[7:] += random.normal(0, 0.6, 28)
        bearing, distance = random.uniform(0, 7), random.uniform(0.3, 0.7)
        box = [distance * np.cos(bearing), distance * np.sin(bearing), random.uniform(0.5, 3.3), 1, 0, 0, 0]
        hold(env, [(qpos, box)])
        fouled = bool(sim.memory["fouled"][0])
        pairs = [{env.model.body(body).name for body in pair} for pair in env.model.geom_bodyid[env.data.contact.geom]]
        links = {name.rpartition("t_")[2] for pair in pairs if "box" in pair for name in pair - {"box", "world"}}
        assert fouled == bool(links - {"hand", "forearm", "shin", "foot"}), links
        seen |= {(link, fouled) for link in links}
    assert {(link, False) for link in ("hand", "forearm", "shin", "foot")} <= seen
    assert {(link, True) for link in ("head", "torso", "upper_arm", "thigh")} <= seen


@pytest.mark.parametrize(
    ("lean", "steps_down", "bow", "success"),
    [(71, 30, 0, True), (69, 30, 0, False), (90, 29, 0, False), (90, 30, 35, False)],
)
def test_the_box_must_be_down_and_the_body_standing_throughout_the_final_second(lean, steps_down, bow, success):
    env, _ = made(episode_seconds=1.2)
    qpos = standing(env)
    qpos[7 + JOINT_NAMES.index("abdomen_flex")] = np.radians(bow)
    up, down = (
        [3, 0, 1, *Rotation.from_euler("ZX", [40, tilt], degrees=True).as_quat(scalar_first=True)] for tilt in (0, lean)
    )
    *_, truncated, info = hold(env, [(qpos, up)] * (36 - steps_down) + [(qpos, down)] * steps_down)
    assert truncated and info["is_success"] == success


def test_one_foul_at_any_time_forfeits_the_episode():
    env, _ = made(episode_seconds=1.2)
    against_the_chest, down = [0.25, 0, 1.5, 1, 0, 0, 0], [3, 0, 1, 0.5**0.5, 0.5**0.5, 0, 0]
    *_, truncated, info = hold(env, [(standing(env), against_the_chest)] + [(standing(env), down)] * 35)
    assert truncated and not info["is_success"]


def test_a_punch_earns_the_blow_and_a_walk_with_the_arm_held_out_does_not():
    env, sim = made()
    shoulder, elbow = (7 + JOINT_NAMES.index(f"right_{name}") for name in ("shoulder_flex", "elbow"))
    cocked, extended, data = standing(env), standing(env), mujoco.MjData(env.model)
    cocked[[shoulder, elbow]], extended[[shoulder, elbow]] = (0.6, 2.0), (1.5, 0.1)
    hands = []
    for data.qpos[:35] in (cocked, extended):
        mujoco.mj_kinematics(env.model, data)
        hands.append(data.body("right_hand").xpos.copy())
    box, back = [hands[1][0] + 0.22, hands[1][1], 0.91, 1, 0, 0, 0], extended - 0.1 * np.eye(35)[0]
    for before, expected in ((cocked, 1), (back, 0)):
        env.reset()
        hold(env, [(before, box)] * 3 + [(extended, box)])
        assert sim.state().props["box"].touching[0, LINKS.index("right_hand")]
        assert sim.memory["blow"][0] == pytest.approx(expected)
        toward = np.array(box[:2]) / np.linalg.norm(box[:2])
        assert sim.memory["blow_speed"][0] == pytest.approx(
            expected * 30 * (hands[1] - hands[0])[:2] @ toward, abs=1e-4
        )
