"""Each field of Dynamics, and pushes, against mechanics or against an environment without them."""

import json
from types import MappingProxyType

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import shapegym
from shapegym import JOINT_NAMES, LINKS, Dynamics, Push
from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.cli import main
from shapegym.envs.episodes import Episodes
from shapegym.policies.skills import Skills
from shapegym.tasks.getup import GetUp
from shapegym.tasks.reach import Reach

G = 9.81


class Aloft(shapegym.Task):
    """Falls freely for the whole episode."""

    episode_seconds = 13.0
    reward_weights = MappingProxyType({"upright": 1.0})

    def start(self, body, random):
        qpos = shapegym.standing_start(body, random)
        qpos[:, 2] = 1000.0
        return shapegym.Start(qpos)

    def reward_terms(self, state):
        return {"upright": state.uprightness}

    def goal_reached(self, state):
        return state.standing


def started(task, count=1, **options):
    episodes = Episodes(task, count, **{"shapes": "base", "threads": 1} | options)
    episodes.seed(range(count))
    episodes.reset()
    return episodes


def com_velocities(episodes, steps):
    """(steps + 1, N, 3) under no action."""
    trace = [episodes.sim.state().com_velocity.copy()]
    for _ in range(steps):
        episodes.step(np.zeros((episodes.count, 28)))
        trace.append(episodes.sim.state().com_velocity.copy())
    return np.array(trace)


@pytest.mark.parametrize("friction", [0.1, 0.3])
def test_a_lying_body_slides_as_far_as_coulomb_says(friction):
    episodes = started(GetUp, dynamics=Dynamics(friction=friction))
    com_velocities(episodes, 40)
    before, speed = episodes.sim.state().com[0, 0], 3.0
    episodes.sim.qvel[0, 0] += speed
    com_velocities(episodes, 120)
    assert episodes.sim.state().com[0, 0] - before == pytest.approx(speed**2 / (2 * friction * G), rel=0.1)


@pytest.mark.parametrize("mass", [0.5, 2.0])
def test_the_floor_carries_the_scaled_weight(mass):
    env = gym.make("ShapeGetUp-v0", dynamics=Dynamics(mass=mass), conditioning=True)
    nominal = env.reset(seed=0)[0][-1]
    for _ in range(60):
        env.step(np.zeros(28))
    model, data, force, carried = env.unwrapped.model, env.unwrapped.data, np.zeros(6), 0.0
    for index in np.flatnonzero(data.contact.geom1 == model.geom("floor").id):
        mujoco.mj_contactForce(model, data, index, force)
        carried += force[0]
    assert nominal == pytest.approx(50, abs=1) and carried == pytest.approx(mass * nominal * G, rel=0.03)
    plain = gym.make("ShapeGetUp-v0").unwrapped.model
    np.testing.assert_allclose(model.body_inertia, mass * plain.body_inertia)


@pytest.mark.parametrize("strength", [0.5, 1.5])
def test_a_servo_gives_the_scaled_torque_of_the_manual(strength):
    env, knee = gym.make("ShapeReach-v0", dynamics=Dynamics(strength=strength)), JOINT_NAMES.index("left_knee")
    env.reset(seed=0)
    model, plain = env.unwrapped.model, gym.make("ShapeReach-v0").unwrapped.model
    torques = []
    for each, error in ((model, 3.0), (model, 0.01), (plain, 0.01)):
        data = mujoco.MjData(each)
        data.ctrl[knee], data.qvel[6 + knee] = error, 1.0
        mujoco.mj_forward(each, data)
        torques.append([data.qfrc_actuator[6 + knee], data.qfrc_passive[6 + knee]])
    assert torques[0][0] == pytest.approx(150 * strength)
    np.testing.assert_allclose(torques[1], strength * np.array(torques[2]))


def test_a_delay_is_the_same_actions_later():
    late, prompt = started(Reach, 6, dynamics=Dynamics(delay=(0, 3))), started(Reach, 6)
    delays, actions = late.drawn_dynamics["delay"], np.random.default_rng(0).normal(0, 0.05, (8, 6, 28))
    assert len(set(delays)) > 2
    hold = (prompt.sim.state().angles - STANDING_POSE) / ACTION_SCALE
    for step, action in enumerate(actions):
        shifted = np.where((step >= delays)[:, None], actions[step - delays, np.arange(6)], hold)
        np.testing.assert_allclose(late.step(action).observation, prompt.step(shifted).observation, atol=1e-5)


def test_noise_is_gaussian_on_what_is_sensed_and_leaves_the_physics_alone():
    noisy, exact = (started(Reach, 20, conditioning=True, dynamics=Dynamics(noise=noise)) for noise in (0.1, 0))
    errors = [noisy.observation() - exact.observation()]
    for _ in range(10):
        ours, theirs = noisy.step(np.zeros((20, 28))), exact.step(np.zeros((20, 28)))
        np.testing.assert_array_equal(ours.reward, theirs.reward)
        errors.append(ours.observation - theirs.observation)
    sensed, shape = np.split(np.array(errors), [-8], axis=2)
    assert not shape.any() and abs(sensed.mean()) < 0.003
    np.testing.assert_allclose(sensed.std(axis=(0, 1)), 0.1, rtol=0.25)
    assert np.mean(abs(sensed) < 0.1) == pytest.approx(0.683, abs=0.01)
    for axis in range(3):  # steps, episodes and numbers are independent
        assert abs(np.mean(sensed * np.roll(sensed, 1, axis))) < 0.03 * 0.1**2


def test_a_skill_decoder_senses_what_the_policy_does():
    episodes, skills = started(Reach, 2, conditioning=True, dynamics=Dynamics(noise=0.1)), Skills("universal")
    latents, ends = np.zeros((2, skills.latent_size), np.float32), np.cumsum([*episodes.observation_layout.values()])
    blocks = dict(zip(episodes.observation_layout, np.split(episodes.observation(), ends[:-1], axis=1), strict=True))
    seen = np.hstack([blocks[name] for name in skills.contract["observation_layout"]])
    expected = skills._decoder.run(observation=seen, latent=latents)
    np.testing.assert_allclose(episodes.decode(skills, latents), expected, atol=1e-4)
    assert abs(expected - skills.decode(episodes.sim.state(), latents)).max() > 0.01


def test_pushes_change_a_falling_bodys_velocity_every_two_to_four_seconds():
    episodes = started(Aloft, 4, shapes="corners", dynamics=Dynamics(push=1.5, mass=(0.5, 2)))
    changes = np.diff(com_velocities(episodes, 380), axis=0)
    np.testing.assert_allclose(changes[..., 2], -G / 30, atol=0.01)
    for sizes in np.linalg.norm(changes[..., :2], axis=2).T:
        (steps,) = np.nonzero(sizes > 0.01)
        gaps = np.diff(steps, prepend=0)
        assert len(steps) >= 3 and gaps.min() >= 60 and gaps.max() <= 120
        np.testing.assert_allclose(sizes[steps], 1.5, rtol=0.01)


def test_a_tasks_pushes_add_up_and_last_one_step():
    class Blown(Aloft):
        def pushes(self, state):
            early = (state.time < 0.19)[:, None]
            return [Push(early * np.array([5.0, 0, 0])), Push(early * np.array([0, 0, G]), LINKS.index("torso"))]

    velocities = com_velocities(started(Blown), 12)[:, 0]
    np.testing.assert_allclose(velocities[[6, 12]], [[1, 0, 0], [1, 0, -0.2 * G]], atol=0.03)


def test_the_lift_carries_its_share_of_the_weight():
    episodes = Episodes(Aloft, 8, shapes="base", threads=1)
    episodes.lift = {shapegym.BodyShape(): 0.5}
    episodes.seed(range(8))
    episodes.reset()
    aloft = episodes.sim.state().height > 10  # the others start standing
    np.testing.assert_allclose(com_velocities(episodes, 6)[-1, aloft, 2], -0.5 * G * 0.2, atol=0.02)
    assert aloft.any()


def test_ranges_are_drawn_for_each_episode_and_leave_the_starts_alone():
    varied, plain = started(Reach, 3, dynamics=Dynamics(friction=(0.4, 1.2))), started(Reach, 3)
    drawn = []
    for _ in range(20):
        np.testing.assert_array_equal(varied.reset(), plain.reset())
        drawn += [body.model.geom("floor").friction[0] for body in varied.sim.bodies]
        assert drawn[-3:] == varied.drawn_dynamics["friction"].tolist()
    assert len(set(drawn)) == 60 and 0.4 <= min(drawn) < 0.5 and 1.1 < max(drawn) <= 1.2
    assert plain.sim.bodies[0].model.geom("floor").friction[0] == 1


def test_a_spec_keeps_them_through_json():
    dynamics = Dynamics(friction=(0.4, 1.2), delay=2)
    spec = gym.envs.registration.EnvSpec.from_json(gym.make("ShapeReach-v0", dynamics=dynamics).spec.to_json())
    assert gym.make(spec).unwrapped.episodes.dynamics == dynamics


def test_the_command_evaluates_under_them_and_says_so(tmp_path, capsys):
    short = ["--shapes", "base", "--episodes", "2", "--output", str(tmp_path / "report.json")]
    main(["evaluate", "reach", *short, "--strength", "0.02", "--delay", "1", "2"])
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["success"] == 0 and report["dynamics"] == {"strength": 0.02, "delay": [1, 2]}
    assert "strength 0.02, delay 1 to 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mass": 0}, "mass must be from"),
        ({"friction": (1.2, 0.4)}, "friction must be a finite number or a range"),
        ({"noise": np.nan}, "noise must be a finite"),
        ({"push": "hard"}, "push must be a finite"),
        ({"delay": 0.5}, "whole number"),
        ({"gravity": 2}, "dynamics must be"),
    ],
)
def test_bad_values_are_named(fields, message):
    with pytest.raises(ValueError, match=message):
        gym.make("ShapeReach-v0", dynamics=fields)
