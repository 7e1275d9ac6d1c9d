"""Start-up times, speed from 1 to 512 environments in each way of using them, and memory over a long run.

Times are processor time, and environments have one thread.
"""

import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import cycle
from statistics import median
from typing import Literal

import gymnasium as gym
import numpy as np
import tyro

RANGES = {"legs": (0.5, 2.0), "arms": (0.5, 1.5)}
FIRST_STEP = "import shapegym, gymnasium; env = gymnasium.make('ShapeReach-v0'); env.reset(); env.step([0] * 28)"
FIRST_ACTION = """import shapegym, gymnasium; policy = shapegym.load_policy('reach')
env = policy.wrap(gymnasium.make('ShapeReach-v0')); env.step(policy(env.reset()[0]))"""
STARTS = {
    "`import shapegym`": "import shapegym",
    "first step": FIRST_STEP,
    "first step of a shipped policy": FIRST_ACTION,
    "first distance from the avatar": "import avatar; avatar.load().sdf([[0, 0, 0]])",
}
USES = {
    "steps": ("Location", False, {"shapes": "all"}),
    "steps, a new body at each reset": ("Location", False, {"ranges": RANGES}),
    "control steps under skill actions": ("Location", False, {"shapes": "all", "skills": "universal"}),
    "resets, drawing from the 35 bodies": ("Location", True, {"shapes": "all", "randomize": True}),
    "resets, each compiling a new body": ("Location", True, {"ranges": RANGES}),
    "GetUp resets, each simulating a fall": ("GetUp", True, {"shapes": "all"}),
}


@dataclass(frozen=True)
class Settings:
    parts: tuple[Literal["start", "memory", "sizes"], ...] = ("start", "memory", "sizes")
    """`memory` reads the process's peak, so it must come before `sizes`."""
    envs: tuple[int, ...] = (1, 8, 64, 512)
    seconds: float = 1.0
    """Spent on each figure of `sizes`, which also takes at least one turn."""


def start(_):
    for name, code in STARTS.items():
        times = []
        for _ in range(5):
            began = os.times()
            subprocess.run([sys.executable, "-c", code], check=True)
            times.append(sum(os.times()[2:4]) - sum(began[2:4]))
        print(f"| {name} | {median(times):.2f} s |", flush=True)


def started(task, count, **options):
    """Environments, and endless small random actions, under which bodies fall within a few seconds."""
    envs, rng = gym.make_vec(f"shapegym:Shape{task}-v0", count, threads=1, **options), np.random.default_rng(0)
    return envs, cycle(rng.uniform(-0.1, 0.1, (7, *envs.action_space.shape)))


def sizes(settings):
    print("| a second |", " | ".join(f"{count:,}" for count in settings.envs), "|")
    for name, (task, resets, options) in USES.items():
        rates = []
        for count in settings.envs:
            envs, actions = started(task, count, episode_seconds=2, **options)
            if not resets:
                envs.reset(seed=0)
                envs.episodes.clock[:] = np.arange(count) * 37 % 60  # episodes end in turn, as in a run under way
                envs.step(next(actions))
            done, began = 0, time.process_time()
            while (spent := time.process_time() - began) < settings.seconds or not done:
                moved = envs.reset()[1]["_shape"] if resets else envs.step(next(actions))[4]["_reward_terms"]
                done += moved.sum() * (5 if "skills" in options else 1)
            rates.append(f"{float(f'{done / spent:.2g}'):,.0f}")
        print(f"| {name} |", " | ".join(rates), "|", flush=True)


def memory(_):
    envs, actions = started("Location", 250, ranges=RANGES)
    envs.reset(seed=0)
    bodies = 0
    for step in range(1, 4001):
        bodies += np.count_nonzero(np.logical_or(*envs.step(next(actions))[2:4]))
        if step % 400 == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"{250 * step:>9,} steps, {bodies:>6,} bodies: at most {peak:.1f} MiB so far", flush=True)


if __name__ == "__main__":
    settings = tyro.cli(Settings, description=__doc__)
    for part in settings.parts:
        globals()[part](settings)
