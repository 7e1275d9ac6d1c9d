"""One contract on MuJoCo and on both of MJX's implementations, which run on the CPU here.

Whatever steps on MJX is in this file, with batches of one size: each process and each size would compile it anew.
"""

import os
import pickle
from functools import cache
from importlib import import_module

import gymnasium as gym
import jax
import numpy as np
import pytest
import torch
import warp

import avatar
import shapegym
import shapegym.sb3
from shapegym import BODY_SHAPES
from shapegym.body.anatomy import TORSO
from shapegym.cli import main
from shapegym.envs.episodes import Episodes
from shapegym.sim.state import Push
from shapegym.tasks.getup import GetUp
from shapegym.tasks.location import Location
from shapegym.tasks.reach import Reach
from shapegym.training.skills.random_latents import RandomLatents
from shapegym.training.skills.starts import Starts
from shapegym.training.skills.tracking import Tracking

# These tests take few steps, so they spend less on optimising each compilation.
if jax.__version__.startswith("0.10."):  # XLA's flags come and go, and one that it does not know ends the process
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
    )
warp.config.optimization_level, warp.config.cpu_compiler_flags, warp.config.enable_backward = 1, "", False

COUNT = len(BODY_SHAPES)
REST = np.zeros((COUNT, 28))
every_simulator = pytest.mark.parametrize("simulator", ["mujoco", "jax", "warp"])
mjx = pytest.mark.parametrize("simulator", ["jax", "warp"])


@pytest.fixture(scope="module", autouse=True)
def _keep_compilations(pytestconfig):
    """For the next run, as Warp keeps its own. Each is stored under a digest of its program."""
    if hasattr(pytestconfig, "cache"):
        jax.config.update("jax_compilation_cache_dir", str(pytestconfig.cache.mkdir("jax")))


def act(observation):
    """A rough policy that depends only on the observation, so that every view gets the same actions."""
    return 0.5 * np.sin(1000 * np.asarray(observation)[:, 16:44])


@every_simulator
def test_the_views_give_the_same_episodes(simulator):
    options = {"randomize": True, "conditioning": True, "episode_seconds": 1, "simulator": simulator, "threads": 1}
    sb3 = shapegym.sb3.make_vec_env("ShapeReach-v0", COUNT, seed=5, **options)
    observation, expected = sb3.reset(), [[] for _ in range(COUNT)]
    for _ in range(32):
        observation, reward, done, infos = sb3.step(act(observation))
        for row, info in enumerate(infos):
            last = info.get("terminal_observation", observation[row])
            expected[row].append((last.tobytes(), reward[row], done[row], info.get("shape")))

    envs = gym.make_vec("ShapeReach-v0", COUNT, tensors=True, **options)
    observation, ended, traces = envs.reset(seed=5)[0], torch.zeros(COUNT, dtype=bool), [[] for _ in range(COUNT)]
    for _ in range(32):
        observation, reward, terminated, truncated, info = envs.step(torch.as_tensor(act(observation)))
        assert observation.dtype == reward.dtype == torch.float32 and not reward[ended].any()
        done = terminated | truncated
        for row in np.flatnonzero(~ended):
            shape = info["shape"][row] if done[row] else None
            traces[row].append((observation[row].numpy().tobytes(), reward[row].item(), done[row].item(), shape))
        ended = done
    assert all(any(step[2] for step in trace) for trace in traces)
    assert traces == [steps[: len(trace)] for steps, trace in zip(expected, traces, strict=True)]


@every_simulator
def test_bad_actions_and_divergence_harm_nothing_else_and_a_copy_continues(simulator):
    envs = gym.make_vec("ShapeLocation-v0", COUNT, shapes="all", simulator=simulator, threads=1)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(REST)
    envs.reset(seed=0)
    envs.step(REST + 0.1)
    control = pickle.loads(pickle.dumps(envs))
    with pytest.raises(ValueError, match="finite"):
        envs.step(REST + np.nan)
    envs.episodes.sim.qvel[:2, 6:] = [[np.nan], [1e12]]
    for step in range(3):
        observation, reward, terminated, _, info = envs.step(REST)
        np.testing.assert_array_equal(observation[2:], control.step(REST)[0][2:])
        assert envs.observation_space.contains(observation) and np.isfinite(reward).all()
        assert np.flatnonzero(terminated).tolist() == ([0, 1] if step == 0 else [])
        assert step > 0 or info["diverged"][:2].all()


@pytest.mark.parametrize("simulator", ["mujoco", "jax"])
def test_pushes_between_steps_take_effect_and_end_with_the_episode(simulator):
    episodes = Episodes(Reach, COUNT, shapes="base", simulator=simulator, threads=1)
    episodes.seed([0] * COUNT)
    episodes.reset()
    sim = episodes.sim
    episodes.step(REST)
    sim.push(np.array([1]), Push([[10.0, 0, 0]], TORSO))
    first = episodes.step(REST).observation
    assert np.flatnonzero(np.abs(first - first[0]).max(axis=1) > 0.01).tolist() == [1]
    sim.qvel[2, 0] += 1.0
    episodes.step(REST)
    assert np.flatnonzero(sim.qpos[:, 0] > sim.qpos[0, 0] + 0.005).tolist() == [1, 2]
    episodes.step(REST)
    sim.push(np.array([0]), Push([[10.0, 0, 0]]))
    episodes.seed([0] * COUNT)
    episodes.step(REST[3:], np.arange(3, COUNT), meanwhile=lambda: episodes.reset(np.arange(3)))
    episodes.step(REST)
    np.testing.assert_array_equal(episodes.step(REST).observation[:3], first[[0, 0, 0]])


@pytest.mark.parametrize(
    ("simulator", "integrator"), [("jax", "discrete"), ("warp", "discrete"), ("jax", "implicitfast")]
)
@pytest.mark.parametrize("task", [GetUp, Location, Reach])
def test_short_trajectories_agree_with_mujoco_under_the_same_integrator(simulator, integrator, task):
    options = {"shapes": "base", "conditioning": True, "integrator": integrator, "threads": 1}
    # Feet slide under low friction, and over implicitfast's 40 substeps the solvers' tolerance then adds up to 0.3 mm.
    if task is Reach and integrator == "discrete":
        options["dynamics"] = shapegym.Dynamics(friction=(0.3, 1), mass=(0.8, 1.3), strength=(0.7, 1.2), delay=(0, 2))
    ours, theirs = (Episodes(task, COUNT, simulator=name, **options) for name in (simulator, "mujoco"))
    for episodes in (ours, theirs):
        episodes.seed(range(COUNT))
        episodes.reset(shapes=BODY_SHAPES)  # every simulation changes its body
        episodes.sim.place(np.arange(COUNT), ours.sim.qpos.copy())
    twists = [each.sim.twists() for each in (ours, theirs)]
    for actions in np.random.default_rng(0).normal(0, 0.04, (5, COUNT, 28)):
        for episodes in (ours, theirs):
            episodes.sim.push(slice(None), Push(np.tile([0, 0, 0.8], (COUNT, 1)), TORSO))
        steps = ours.step(actions), theirs.step(actions)
    # Where a contact begins a substep earlier on one side, the motions part by millimetres.
    gaps = np.abs(ours.sim.state().link_position - theirs.sim.state().link_position).max(axis=(1, 2))
    assert np.median(gaps) < 1e-4 and gaps.max() < 0.02, gaps
    states = zip(*(vars(each.sim.state()).values() for each in (ours, theirs)), strict=True)
    pairs = [pair for pair in states if isinstance(pair[0], np.ndarray)]
    pairs += [twists, [step.observation for step in steps], [step.reward_terms for step in steps]]
    for first, second in pairs:
        assert np.median(np.abs(first - second).reshape(COUNT, -1).max(axis=1)) < 5e-3


@cache
def getup_success(simulator):
    reports = [shapegym.evaluate("getup/direct", episodes=1, seed=seed, simulator=simulator) for seed in range(2)]
    return np.mean([report.success for report in reports])


@mjx
def test_a_shipped_policy_succeeds_as_on_mujoco(simulator):
    ours, theirs = getup_success(simulator), getup_success("mujoco")
    assert ours == pytest.approx(theirs, abs=0.03) and theirs > 0.9


def test_a_task_with_a_memory_runs_on_mjx_as_on_mujoco_and_repeats_from_a_saved_state(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "scripts/examples")
    options = {"dynamics": shapegym.Dynamics(delay=1, noise=0.01, push=1.0), "shapes": "base", "threads": 1}
    ours, theirs = (
        Episodes(import_module("command_task").Command, COUNT, simulator=name, **options) for name in ("jax", "mujoco")
    )
    for episodes in (ours, theirs):
        episodes.seed(range(COUNT))
        episodes.reset()
        episodes.clock[:], first = 87, episodes.sim.memory["command"].copy()  # a new command and pushes are near
        episodes.step(REST)
    saved = ours.get_state()
    here, there = ([each.step(REST) for _ in range(3)][-1] for each in (ours, theirs))
    np.testing.assert_array_equal(ours.sim.memory["command"], theirs.sim.memory["command"])
    assert (ours.sim.memory["command"] != first).any(axis=1).all()
    assert np.median(np.abs(here.observation - there.observation).max(axis=1)) < 5e-3
    ours.set_state(saved)
    np.testing.assert_array_equal([ours.step(REST) for _ in range(3)][-1].observation, here.observation)


def test_the_tasks_of_a_skill_run_step_on_mjx_as_on_mujoco():
    clips = [avatar.read_motion("walk").trim(0, 4), avatar.read_motion("get-up").trim(0.2, 2.8)]
    starts = Starts([shapegym.BodyShape()] * COUNT, clips, (0,))
    for task in (Tracking(starts), RandomLatents(starts, 6)):
        ours, theirs = (Episodes(task, COUNT, shapes="base", simulator=name, threads=1) for name in ("jax", "mujoco"))
        for episodes in (ours, theirs):
            episodes.seed(range(COUNT))
            episodes.reset()
        ours.set_state(theirs.get_state())
        here, there = (episodes.step(REST, observe=False) for episodes in (ours, theirs))
        assert np.median(np.abs(here.reward - there.reward)) < 0.01
        assert ours.observation().shape == theirs.observation().shape


def test_the_command_trains_on_mjx(tmp_path):
    short = ["--envs", str(COUNT), "--horizon", "4", "--samples", "280"]
    main(["train", "reach", "--simulator", "jax", "--out", str(tmp_path), *short])
    assert shapegym.load_policy(tmp_path).contract["training"]["samples"] == 280


def test_a_task_that_cannot_be_compiled_is_told_why():
    class OnNumpy(Reach):
        def goal_reached(self, state):
            return np.asarray(state.standing)

    episodes = Episodes(OnNumpy, COUNT, simulator="jax")
    episodes.reset()
    with pytest.raises(TypeError, match=r"state\.xp"):
        episodes.step(REST)


@pytest.mark.skipif(jax.default_backend() == "gpu" or torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_gpu_that_is_not_there_is_an_error(untrained_run, tmp_path):
    for make in (gym.make, gym.make_vec, shapegym.sb3.make_vec_env):
        for simulator in (None, "warp"):
            with pytest.raises(ValueError, match="no CUDA GPU"):
                make("ShapeReach-v0", device="cuda", simulator=simulator)
    out = ["--out", str(tmp_path)]
    for command in (["evaluate", str(untrained_run)], ["train", "reach", *out], ["skills", "train", *out]):
        with pytest.raises(SystemExit, match="no CUDA GPU"):
            main([*command, "--device", "cuda"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "cpu or cuda"),
        ({"simulator": "mjx"}, "mujoco, jax, warp"),
        ({"simulator": "mujoco", "device": "cuda"}, "CPU only"),
    ],
)
def test_impossible_choices_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make_vec("ShapeReach-v0", 2, **options)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr("avatar.support.extras.find_spec", lambda module: None)
    with pytest.raises(ModuleNotFoundError, match=r"\[gpu\]"):
        gym.make_vec("ShapeReach-v0", 2, device="cuda")
