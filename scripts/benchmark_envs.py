"""Steps a second of our environments, of bare MuJoCo and of Humanoid-v5, all on the cores this process may use.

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
from shapegym.policies.skills import Skills

TASKS = {"getup": "ShapeGetUp-v0", "location": "ShapeLocation-v0", "reach": "ShapeReach-v0"}
CORES = usable_cores()


@dataclass(frozen=True)
class Settings:
    parts: tuple[Literal["engine", "envpool", "single", "ppo", "scenes"], ...] = ("engine", "envpool", "single", "ppo")
    """`scenes` compares Steer, Strike and Terrain with Location, in processor time on one thread."""
    tasks: tuple[Literal["getup", "location", "reach"], ...] = tuple(TASKS)
    envs: int = 512
    seconds: float = 4.0
    """Spent on each side of a comparison with a peer. Much less would end before GetUp's first resets."""
    steps: int = 90
    """Of each task, in `scenes`."""
    policy: str = "{task}/direct"
    """Whose actions `engine` uses."""


def vector_env(task, count, **options):
    envs = gym.make_vec(TASKS[task], count, shapes=shapegym.BODY_SHAPES, **options)
    return envs, envs.reset(seed=0)[0]


def engine(settings):
    """One episode's length of a trained policy, and the resets after it. Bare batches repeat each step's physics."""
    print("| task | vector env | bare step | share | bare step, fields current | share |\n|---|---|---|---|---|---|")
    for task in settings.tasks:
        policy = shapegym.load_policy(settings.policy.format(task=task))
        envs, observation = vector_env(task, settings.envs, **policy.env_options)
        sim, ended = envs.episodes.sim, np.zeros(settings.envs, dtype=bool)
        bare = {stage: Batch(sim.bodies[0].model, settings.envs, CORES) for stage in ("NONE", "VEL")}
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
                began = time.perf_counter()
                if side == "env":
                    observation, _, terminated, truncated, _ = envs.step(actions)
                else:
                    bare[side].step(rows, 2, getattr(mujoco.mjtStage, f"mjSTAGE_{side}"))
                seconds[side] += time.perf_counter() - began
            assert np.array_equal(bare["NONE"].qpos[~ended], sim.qpos[~ended]), "both sides must do the same physics"
            steps, ended = steps + (~ended).sum(), terminated | truncated
        cells = (f"{steps / seconds[stage]:,.0f} | {seconds[stage] / seconds['env']:.0%}" for stage in bare)
        print(f"| {task} | {steps / seconds['env']:,.0f} | {' | '.join(cells)} |")


def scenes(settings):
    """Resets are included. The skill decoder's time is not."""
    skills, random, names = Skills("universal", 1), np.random.default_rng(0), ("Location", "Steer", "Strike", "Terrain")
    batches = {name: gym.make_vec(f"Shape{name}-v0", settings.envs, shapes="all", threads=1) for name in names}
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
                began = time.process_time()
                batches[name].step(actions)
                seconds[name] += time.process_time() - began
        shares = " | ".join(f"{seconds['Location'] / seconds[name]:.0%}" for name in names[1:])
        print(f"| {kind} | {settings.steps * settings.envs / seconds['Location']:,.0f} | {shares} |")


def race(sides, seconds, turns=6):
    """Steps a second of each side: a function that does some steps and says how many."""
    steps, spent = Counter(), Counter()
    for turn in range(turns + 1):
        for name, advance in sides.items():
            began, done = time.perf_counter(), 0
            while time.perf_counter() - began < seconds / turns:
                done += advance()
            if turn:  # the first warms up
                steps[name] += done
                spent[name] += time.perf_counter() - began
    return {name: steps[name] / spent[name] for name in sides}


def table(rates, peers):
    best = max(rates[name] for name in peers)
    print("| environment | steps a second | times the best peer |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rate / best:.2f} |")


def random_actions(space, *count):
    random = np.random.default_rng(0)
    return cycle(random.uniform(space.low, space.high, (64, *count, *space.shape)).astype(space.dtype))


def stepper(envs, actions):
    def advance():
        return len(envs.step(next(actions))[0])

    return advance


def envpool(settings):
    import envpool

    sides = {}
    for count in (32, settings.envs):
        pool = envpool.make_gymnasium("Humanoid-v5", num_envs=count, num_threads=CORES)
        pool.reset()
        sides[f"EnvPool Humanoid-v5 x {count}, random actions"] = stepper(
            pool, random_actions(pool.action_space, count)
        )
    peers = list(sides)
    for task in settings.tasks:
        envs, _ = vector_env(task, settings.envs)
        sides[f"{task}, random actions"] = stepper(envs, random_actions(envs.single_action_space, settings.envs))
    table(race(sides, settings.seconds), peers)


def single(settings):
    def side(env_id):
        env = gym.make(env_id)
        env.reset(seed=0)
        actions = random_actions(env.action_space)

        def advance():
            _, _, terminated, truncated, _ = env.step(next(actions))
            if terminated or truncated:
                env.reset()
            return 1

        return advance

    sides = {"Gymnasium Humanoid-v5": side("Humanoid-v5")} | {task: side(TASKS[task]) for task in settings.tasks}
    table(race(sides, settings.seconds), ["Gymnasium Humanoid-v5"])


def ppo(settings):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def side(envs):
        model = PPO("MlpPolicy", VecNormalize(envs), n_steps=16, batch_size=2048, n_epochs=3, seed=0, device="cpu")

        def advance():
            model.learn(16 * envs.num_envs, reset_num_timesteps=False)
            return 16 * envs.num_envs

        return advance

    sides = {"PPO on Humanoid-v5": side(make_vec_env("Humanoid-v5", settings.envs))}
    sides |= {f"PPO on {task}": side(shapegym.sb3.make_vec_env(TASKS[task], settings.envs)) for task in settings.tasks}
    table(race(sides, settings.seconds, turns=3), ["PPO on Humanoid-v5"])


if __name__ == "__main__":
    chosen = tyro.cli(Settings, description=__doc__)
    print(f"{CORES} cores, mujoco {mujoco.__version__}, gymnasium {gym.__version__}")
    for part in chosen.parts:
        print(f"\n{part}\n")
        {"engine": engine, "envpool": envpool, "single": single, "ppo": ppo, "scenes": scenes}[part](chosen)
