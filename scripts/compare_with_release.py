"""Compare this checkout's environments with an earlier commit's: their seeded episodes bit for bit, or their speed.

Each version runs in a process of its own, on one thread. For speed they take turns in short bursts of the same steps,
so that both meet the same machine, and are timed by processor time.
"""

import argparse
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
RELEASE = "86ce2d4"
TASKS = ("ShapeGetUp-v0", "ShapeLocation-v0", "ShapeReach-v0")
VECTOR_ENVS = 140


def digest(env_id):
    """Of every number from episodes and their resets: single, vector, through skills, and at 240 Hz."""
    import gymnasium as gym
    import numpy as np

    import shapegym

    short = {"episode_seconds": 1.2}
    single = shapegym.ShapeConditioning(shapegym.ShapeRandomization(gym.make(env_id, **short)))
    batches = [{"shapes": "corners"}, {"randomize": True, "skills": "universal"}, {"integrator": "implicitfast"}]
    total, random = hashlib.sha256(), np.random.default_rng(0)
    for env in (single, *(gym.make_vec(env_id, 4, threads=1, **short, **options) for options in batches)):
        total.update(env.reset(seed=3)[0].tobytes())
        for _ in range(80):
            *numbers, info = env.step(random.normal(0, 0.05, env.action_space.shape))
            for values in (*numbers, *info["reward_terms"].values(), info.get("is_success", 0)):
                total.update(np.asarray(values).tobytes())
            if env is single and any(numbers[2:]):
                total.update(env.reset()[0].tobytes())
    return total.hexdigest()[:16]


@cache
def running(env_id, view):
    import gymnasium as gym
    import numpy as np

    import shapegym  # noqa: F401

    env = gym.make(env_id) if view == "single" else gym.make_vec(env_id, VECTOR_ENVS, shapes="all", threads=1)
    env.reset(seed=0)
    if view == "vector":  # so that every step has its share of resets
        env.episodes.clock[:] = np.arange(VECTOR_ENVS) * env.episodes.length // VECTOR_ENVS
    return env, np.random.default_rng(0)


def burst(env_id, view):
    """Seconds of processor time for one simulation's step, resets included."""
    env, random = running(env_id, view)
    actions = random.normal(0, 0.05, (100 if view == "single" else 2, *env.action_space.shape)).astype("f4")
    began = time.process_time()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if view == "single" and (terminated or truncated):
            env.reset()
    return (time.process_time() - began) * actions.shape[-1] / actions.size


def serve():
    import shapegym

    assert Path(shapegym.__file__).is_relative_to(os.environ["PYTHONPATH"]), "another copy was imported"
    for line in sys.stdin:
        job, *arguments = line.split()
        print({"digest": digest, "burst": burst}[job](*arguments), flush=True)


def start(source, stack):
    """A function that has the packages in `source` do a job."""
    env = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    env["SHAPEGYM_CACHE"] = stack.enter_context(tempfile.TemporaryDirectory())  # or one would use the other's work
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = stack.enter_context(subprocess.Popen([sys.executable, __file__, "serve"], env=env, text=True, **pipes))

    def ask(*words):
        print(*words, file=worker.stdin, flush=True)
        return worker.stdout.readline().strip() or sys.exit(f"The version in {source} failed")

    return ask


def compare_episodes(versions, options):
    digests = {task: [ask("digest", task) for ask in versions] for task in options.tasks}
    for task, (theirs, ours) in digests.items():
        print(f"{task}: {theirs} then, {ours} now: {'identical' if ours == theirs else 'DIFFERENT'}")
    sys.exit(any(theirs != ours for theirs, ours in digests.values()))


def compare_speed(versions, options):
    print(f"| task | view | {options.commit}, µs a step | now | ratio of times |\n|---|---|---|---|---|")
    for task in options.tasks:
        for view in ("single", "vector"):
            pairs = []
            for turn in range(options.bursts):
                order = 1 if turn % 2 else -1
                pairs.append([float(ask("burst", task, view)) for ask in versions[::order]][::order])
            theirs, ours = (1e6 * median(times) for times in zip(*pairs, strict=True))
            print(f"| {task} | {view} | {theirs:.0f} | {ours:.0f} | {median(now / then for then, now in pairs):.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["episodes", "speed"])
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--bursts", type=int, default=60)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        archive = subprocess.check_output(
            ["git", "archive", options.commit, "avatar", "shapegym", "exported"], cwd=ROOT
        )
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        versions = [start(source, stack) for source in (folder, ROOT)]
        {"episodes": compare_episodes, "speed": compare_speed}[options.what](versions, options)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
