"""Steps a second of our environments, of bare MuJoCo and of Humanoid-v5.

The two sides of a comparison take turns in short slices, so a change in the machine's load reaches both.
`envpool` needs `pip install envpool`, and `ppo` the train extra.
"""

import time
from collections import Counter
from dataclasses import dataclass
from itertools import cycle, islice, permutations
from typing import Literal

import gymnasium as gym
import mujoco
import numpy as np
import tyro
from mujoco.batch import Batch

import shapegym
from avatar.support.cores import usable_cores
from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE
from shapegym.envs.registry import BUILT_IN
from shapegym.policies.skills import Skills
from shapegym.tasks.location import Location

TASKS = {"getup": "ShapeGetUp-v0", "location": "ShapeLocation-v0", "reach": "ShapeReach-v0"}


@dataclass(frozen=True)
class Settings:
    parts: tuple[Literal["engine", "envpool", "single", "ppo", "scenes"], ...] = ("engine", "envpool", "single", "ppo")
    """`scenes` compares Steer, Strike and Terrain with Location."""
    tasks: tuple[Literal["getup", "location", "reach"], ...] = tuple(TASKS)
    envs: int = 512
    wall: bool = False
    """Use every core and the wall clock, which needs an idle machine, in place of one thread and its processor time."""
    steps: int = 90
    """Of each task, in `scenes`."""
    policy: str = "{task}/direct"
    """Whose actions `engine` uses."""

    @property
    def threads(self):
        return usable_cores() if self.wall else 1

    def clock(self):
        return time.perf_counter() if self.wall else time.process_time()


def vector_env(task, settings, **options):
    envs = gym.make_vec(TASKS[task], settings.envs, shapes="all", threads=settings.threads, **options)
    return envs, envs.reset(seed=0)[0]


def engine(settings):
    """One episode's length of a trained policy, and the resets after it. Bare batches repeat each step's physics."""
    print("| task | vector env | bare step | share | bare step, fields current | share |\n|---|---|---|---|---|---|")
    for task in settings.tasks:
        policy = shapegym.load_policy(settings.policy.format(task=task))
        envs, observation = vector_env(task, settings, **policy.env_options)
        sim, ended = envs.episodes.sim, np.zeros(settings.envs, dtype=bool)
        bare = {stage: Batch(sim.bodies[0].model, settings.envs, settings.threads) for stage in ("NONE", "VEL")}
        for batch in bare.values():
            batch.set_models([body.model for body in sim.bodies])
        for field in ("xpos", "xmat", "subtree_com", "sensordata"):
            bare["VEL"].bind(field)
        seconds, steps = Counter(), 0
        for order in islice(cycle(permutations(["env", *bare])), envs.episodes.length + 1):
            actions, rows = policy(observation), np.flatnonzero(~ended) if ended.any() else None
            for batch in bare.values():
                batch.state[:] = sim.batch.state
                batch.ctrl = STANDING_POSE + ACTION_SCALE * actions
            for side in order:  # whichever goes first finds the caches cold
                began = settings.clock()
                if side == "env":
                    observation, _, terminated, truncated, _ = envs.step(actions)
                else:
                    bare[side].step(rows, 2, getattr(mujoco.mjtStage, f"mjSTAGE_{side}"))
                seconds[side] += settings.clock() - began
            assert np.array_equal(bare["NONE"].qpos[~ended], sim.qpos[~ended]), "both sides must do the same physics"
            steps, ended = steps + (~ended).sum(), terminated | truncated
        cells = (f"{steps / seconds[stage]:,.0f} | {seconds[stage] / seconds['env']:.0%}" for stage in bare)
        print(f"| {task} | {steps / seconds['env']:,.0f} | {' | '.join(cells)} |")


def scenes(settings):
    """Resets are included. The skill decoder's time is not."""
    skills, random, names = Skills("universal", 1), np.random.default_rng(0), ("Location", "Steer", "Strike", "Terrain")
    options = {"shapes": "all", "threads": settings.threads}
    batches = {name: gym.make_vec(f"Shape{name}-v0", settings.envs, **options) for name in names}
    print(f"| actions | Location, steps/s | {' | '.join(names[1:])} |\n|---|---|---|---|---|")
    for kind in ("random latents", "random actions"):
        seconds = Counter()
        for envs in batches.values():
            envs.reset(seed=0)
        for order in islice(cycle(names[first:] + names[:first] for first in range(len(names))), settings.steps):
            latents = random.normal(0, 1 / 3, (settings.envs, skills.latent_size))
            actions = random.uniform(-1, 1, (settings.envs, len(ACTION_SCALE)))
            for name in order:
                if kind == "random latents":
                    actions = skills.decode(batches[name].episodes.sim.state(), latents)
                began = settings.clock()
                batches[name].step(actions)
                seconds[name] += settings.clock() - began
        shares = " | ".join(f"{seconds['Location'] / seconds[name]:.0%}" for name in names[1:])
        print(f"| {kind} | {settings.steps * settings.envs / seconds['Location']:,.0f} | {shares} |")


def race(sides, turns, settings):
    """Steps a second of each side: a function that does some steps and says how many. Its first call warms up."""
    steps, spent = Counter(), Counter()
    for advance in sides.values():
        advance()
    for _ in range(turns):
        for name, advance in sides.items():
            began = settings.clock()
            steps[name] += advance()
            spent[name] += settings.clock() - began
    return {name: steps[name] / spent[name] for name in sides}


def table(rates, peers):
    best = max(rates[name] for name in peers)
    print("| environment | steps a second | times the best peer |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rate / best:.2f} |")


def random_actions(space, *count):
    random = np.random.default_rng(0)
    return cycle(random.uniform(space.low, space.high, (64, *count, *space.shape)).astype(space.dtype))


def stepper(envs, actions, steps):
    return lambda: sum(len(envs.step(next(actions))[0]) for _ in range(steps))


class TimedBatch:
    """A `Batch` that adds up the time of its steps, by their number of substeps."""

    def __init__(self, batch, clock):
        self.batch, self.clock, self.seconds = batch, clock, Counter()

    def __getattr__(self, name):
        return getattr(self.batch, name)

    def step(self, rows, substeps, stage):
        began = self.clock()
        self.batch.step(rows, substeps, stage)
        self.seconds[substeps] += self.clock() - began


def envpool(settings):
    """240 steps are timed, so GetUp's hold one round of resets, as each of its episodes does."""
    import envpool

    sides, batches, turns, steps = {}, {}, 40, 6
    for count in (32, settings.envs):
        pool = envpool.make_gymnasium("Humanoid-v5", num_envs=count, num_threads=settings.threads)
        pool.reset()
        actions = random_actions(pool.action_space, count)
        sides[f"EnvPool Humanoid-v5 x {count}"] = stepper(pool, actions, max(512 // count, 1))
    peers = list(sides)
    for task in settings.tasks:
        envs, _ = vector_env(task, settings)
        sides[task] = stepper(envs, random_actions(envs.single_action_space, settings.envs), steps)
        envs.episodes.sim.batch = batches[task] = TimedBatch(envs.episodes.sim.batch, settings.clock)
    rates = race(sides, turns, settings)
    table(rates, peers)
    for task, batch in batches.items():
        stepping = batch.seconds.pop(2) / (turns + 1) / (steps * settings.envs) * rates[task]
        falling = batch.seconds.total() / (turns * steps * settings.envs) * rates[task]
        print(f"{task}: MuJoCo's steps take {stepping:.0%} of the time, and its falls at resets {falling:.0%}")


class OwnLocation(Location):
    """Runs as any task of a user's does."""


def single(settings):
    def side(env_id):
        env = gym.make(env_id)
        for seed in range(40):  # Track's references are then in memory
            env.reset(seed=seed)
        actions = random_actions(env.action_space)

        def advance():
            for action in islice(actions, 240):
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
            return 240

        return advance

    shapegym.register_task("OwnLocation-v0", OwnLocation)
    ours = [f"Shape{task.__name__}-v0" for task in BUILT_IN.values()]
    sides = {env_id: side(env_id) for env_id in ("Humanoid-v5", *ours, "OwnLocation-v0")}
    table(race(sides, 25, settings), ["Humanoid-v5"])


def ppo(settings):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def side(envs):
        model = PPO("MlpPolicy", VecNormalize(envs), n_steps=16, batch_size=2048, n_epochs=3, seed=0, device="cpu")

        def advance():
            model.learn(16 * envs.num_envs, reset_num_timesteps=False)
            return 16 * envs.num_envs

        return advance

    torch.set_num_threads(settings.threads)
    sides = {"PPO on Humanoid-v5": side(make_vec_env("Humanoid-v5", settings.envs))}
    for task in settings.tasks:
        sides[f"PPO on {task}"] = side(shapegym.sb3.make_vec_env(TASKS[task], settings.envs, threads=settings.threads))
    table(race(sides, 3, settings), ["PPO on Humanoid-v5"])


if __name__ == "__main__":
    chosen = tyro.cli(Settings, description=__doc__)
    print(f"{chosen.threads} threads, mujoco {mujoco.__version__}, gymnasium {gym.__version__}")
    for part in chosen.parts:
        print(f"\n{part}\n")
        {"engine": engine, "envpool": envpool, "single": single, "ppo": ppo, "scenes": scenes}[part](chosen)
