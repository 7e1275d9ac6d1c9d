import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import avatar
import shapegym
import shapegym.sb3
from shapegym.policies.skills import SHIPPED_SKILLS, Skills

ID = "ShapeLocation-v0"


def test_the_views_agree_through_falls_and_time_outs():
    options = {"legs": 1.25, "episode_seconds": 2.1}
    singles = [shapegym.SkillActions(gym.make(ID, **options)) for _ in range(4)]
    vector = gym.make_vec(ID, num_envs=4, skills="universal", **options)
    sb3 = shapegym.sb3.make_vec_env(ID, 4, seed=5, skills="universal", conditioning=False, **options)
    vector.reset(seed=5)
    sb3.reset()
    for row, env in enumerate(singles):
        env.reset(seed=5 + row)
    # The larger latents knock their bodies over partway through a decision.
    latents = np.sign(np.random.default_rng(0).normal(size=vector.action_space.shape)) * [[0], [0.05], [1], [1]]
    running, endings = set(range(4)), set()
    while running:
        observations, rewards, *_ = vector.step(latents)
        _, sb3_rewards, done, _ = sb3.step(latents)
        for row in sorted(running):
            observation, reward, terminated, truncated, info = singles[row].step(latents[row])
            np.testing.assert_allclose(observation, observations[row], atol=1e-2)
            np.testing.assert_allclose([rewards[row], sb3_rewards[row]], reward, atol=1e-2)
            weights = singles[row].unwrapped.episodes.reward_weights
            assert reward == pytest.approx(sum(weights[name] * term for name, term in info["reward_terms"].items()))
            assert done[row] == (terminated or truncated)
            if done[row]:
                running.remove(row)
                endings.add(terminated)
    assert endings == {True, False}


def test_wrappers_beneath_see_every_control_step():
    steps = []
    env = shapegym.SkillActions(gym.wrappers.TransformReward(gym.make(ID), lambda reward: steps.append(1) or 1.0))
    env.reset(seed=0)
    assert env.step(np.zeros(env.action_space.shape))[1] == len(steps) == 5


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_it_passes_the_checker_and_pickles():
    env = shapegym.SkillActions(gym.make(ID))
    check_env(env, skip_render_check=True)
    env.reset(seed=1)
    twin, latent = pickle.loads(pickle.dumps(env)), np.full(env.action_space.shape, 0.1)
    np.testing.assert_array_equal(env.step(latent)[0], twin.step(latent)[0])


def test_bad_latents_and_unknown_skills_are_refused():
    env = shapegym.SkillActions(gym.make(ID))
    env.reset(seed=0)
    for latent, message in [(np.zeros(28), "must have shape"), (np.full(env.action_space.shape, np.nan), "finite")]:
        with pytest.raises(ValueError, match=message):
            env.step(latent)
    assert env.unwrapped.episodes.clock[0] == 0
    with pytest.raises(ValueError, match="already skill latents"):
        shapegym.SkillActions(env)
    with pytest.raises(FileNotFoundError, match=r"give .*universal"):
        Skills("universl")
    with pytest.raises(ValueError, match="does not give"):
        shapegym.load_policy("location/direct").wrap(env)


def test_an_unseen_walk_plays_back_through_the_latent(mocap_folder):
    walk = avatar.read_motion(mocap_folder / "skills/16_32.bvh")
    played = shapegym.imitate(walk, shapegym.BodyShape(1.1, 0.9))
    assert played.link_error.mean() < 0.1
    assert np.linalg.norm(played.qpos[-1, :2] - played.qpos[0, :2]) > 3
    assert len(played.latents) == -(-(len(played.qpos) - 1) // 5)


def test_what_fine_tuning_needs_is_shipped():
    from avatar.support.checkpoints import read_record

    record = read_record(SHIPPED_SKILLS / "universal/weights.safetensors")
    assert record["samples"] == Skills("universal").contract["training"]["samples"]


def test_an_observation_wrapper_that_the_decoder_would_ignore_is_refused():
    blinded = gym.wrappers.TransformObservation(gym.make(ID), np.zeros_like, None)
    with pytest.raises(ValueError, match="TransformObservation would not change"):
        shapegym.SkillActions(blinded)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("wrapper", "arguments"),
    [("NormalizeObservation", ()), ("RescaleAction", (-2, 2)), ("FrameStackObservation", (2,))],
)
def test_a_policy_refuses_wrappers_that_change_what_it_sees_or_does(wrapper, arguments):
    env = gym.wrappers.RecordEpisodeStatistics(getattr(gym.wrappers, wrapper)(gym.make(ID), *arguments))
    with pytest.raises(ValueError, match=f"which {wrapper} changes"):
        shapegym.load_policy("location/direct").wrap(env)


def test_a_policy_that_does_not_see_the_shape_is_not_shown_it():
    policy = shapegym.load_policy("location/baseline")
    env = policy.wrap(gym.wrappers.RecordEpisodeStatistics(shapegym.ShapeConditioning(gym.make(ID))))
    assert policy.wrap(env) is env
    np.testing.assert_array_equal(policy(env.reset(seed=0)[0]), policy(gym.make(ID).reset(seed=0)[0]))


def test_a_residual_adds_so_many_radians_to_the_decoders_targets():
    plain, wrapped = (shapegym.SkillActions(gym.make(ID), residual=radians) for radians in (0, 0.1))
    keyed = gym.make(ID, skills=wrapped.skills)
    action, targets = np.linspace(-1, 1, 24 + 28), []
    for env in (plain, *(gym.make(type(each.spec).from_json(each.spec.to_json())) for each in (wrapped, keyed))):
        env.reset(seed=0)
        episodes, skills = env.unwrapped.episodes, getattr(env, "skills", None) or env.unwrapped.episodes.skills
        episodes.step(episodes.decode(skills, [action[: env.action_space.shape[0]]]))
        targets.append(episodes.sim.target[0].copy())
    np.testing.assert_allclose(targets[1:] - targets[0], [0.1 * action[24:]] * 2, atol=1e-6)
    with pytest.raises(ValueError, match="residual=0,"):
        shapegym.load_policy("location").wrap(wrapped)
    for wrong in ({"residual": 0.1}, {"residual": -1, "skills": "universal"}):
        with pytest.raises(ValueError, match="residual"):
            gym.make(ID, **wrong)
