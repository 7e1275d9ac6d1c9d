"""MJX against its own bare stepping and against MuJoCo's thread pool, then PPO, the avatar and a policy's success.

Everything is compiled before anything is timed. A step is one simulation's 1/30 s, and all 35 bodies are in every
batch. A part that fails is reported and the others go on. Needs the `gpu` and `train` extras.
"""

import sys
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import gymnasium as gym
import jax
import mujoco
import numpy as np
import torch
import tyro
from mujoco import mjx

import shapegym
import shapegym.sb3
from avatar.networks.model import load_torch
from avatar.support.cores import usable_cores
from shapegym.body.anatomy import ACTION_SCALE, LINKS, STANDING_POSE, SUBSTEPS
from shapegym.sim.cpu import Simulations
from shapegym.sim.mjx.physics import NEWTON_STEPS, Physics
from shapegym.training.ppo import ShapePPO
from shapegym.training.recipe import Recipe

Part = Literal["mjx", "cpu", "avatar", "ppo", "large", "stock", "success"]


@dataclass(frozen=True)
class Settings:
    parts: tuple[Part, ...] = get_args(Part)
    device: Literal["cuda", "cpu"] = "cuda"
    simulator: Literal["jax", "warp"] = "jax"
    integrator: Literal["discrete", "implicitfast"] = "discrete"
    """Of MJX."""
    envs: int = 35 * 234
    policies: tuple[str, ...] = ("reach/direct", "getup/direct")
    """Whose actions are used. The time that they take is left out."""
    seconds: float = 4.0
    """Spent on each measurement."""
    episodes: int = 100
    """On each body, for `success`."""
    judged: tuple[str, ...] = ()
    """The policies for `success`, if not `policies`."""
    cpu_integrators: tuple[str, ...] = tuple(SUBSTEPS)
    wait_for: Path | None = None
    """Start timing once this file exists."""
    prepare_seconds: float = float("inf")
    """Leave out the parts that have not begun to compile by then, or by the time that `wait_for` exists."""

    @property
    def on_mjx(self):
        return {"device": self.device, "simulator": self.simulator, "integrator": self.integrator}


# A part yields turns: functions that do a little work and return {name: (how much, seconds)}.


def timed(count, function, *arguments):
    began = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return count, time.perf_counter() - began


def stopwatches(envs):
    """Seconds that add up in the phases of a step. A phase includes those named after it with a slash."""
    spent, episodes, sim = Counter(), envs.episodes, envs.episodes.sim
    phases = {
        "check": (episodes, "checked"),
        "sim": (sim, "step"),
        "sim/edits": (sim, "_send_edits"),
        "sim/launch": (getattr(sim, "physics", None), "step"),
        "sim/resets": (episodes, "reset"),
        "task": (sim, "compute"),
        "observation": (envs._tensors, "observation"),
        "tensors": (envs._tensors, "of"),
    }

    def watched(phase, function, *arguments):
        began = time.perf_counter()
        result = function(*arguments)
        spent[phase] += time.perf_counter() - began
        return result

    for phase, (owner, name) in phases.items():
        if hasattr(owner, name):
            vars(owner)[name] = partial(watched, phase, getattr(owner, name))
    return spent


def environment(label, name, count, bare, **options):
    """The vector environment under a policy, resets included. `bare(sim, targets)` times the same step's physics."""
    policy = shapegym.load_policy(name)
    envs = gym.make_vec(policy.env_id, count, shapes="all", **policy.env_options, **options)
    observation = envs.reset(seed=0)[0]
    envs.episodes.clock[:] = np.arange(count) % envs.episodes.length  # so that every step has its share of resets
    spent = stopwatches(envs)

    def turn():
        nonlocal observation
        actions = policy(torch.as_tensor(observation).cpu().numpy())
        results = {"bare stepping": bare(envs.episodes.sim, STANDING_POSE + ACTION_SCALE * actions)}
        spent.clear()
        began = time.perf_counter()
        observation, _, _, _, info = envs.step(actions)
        if options.get("device") == "cuda":
            torch.cuda.synchronize()
        results["vector env"] = info["_reward_terms"].sum(), time.perf_counter() - began
        named = {f"{label} x {count}, {policy.env_id}, {side}": result for side, result in results.items()}
        return named | {"ms": Counter({side: seconds for side, (_, seconds) in results.items()} | spent)}

    return turn


def on_device(sim, targets):
    """The arguments of `Physics.step`, already transferred."""
    sim.fetch()
    arrays = sim.table, sim.coordinates, targets, np.zeros((len(targets), len(LINKS), 3)), np.ones(len(targets), bool)
    return jax.block_until_ready(jax.device_put(arrays, sim.physics.device))


def mjx_steps(settings):
    def bare(sim, targets):
        return timed(len(targets), sim.physics.step, *on_device(sim, targets))

    for name in settings.policies:
        label = f"MJX {settings.simulator} {settings.integrator}"
        yield environment(label, name, settings.envs, bare, tensors=True, **settings.on_mjx)


class StockPhysics(Physics):
    """The same models and limit on Newton steps, through `mjx.step`."""

    def _substep(self, model, data):
        options = model.opt.replace(iterations=NEWTON_STEPS, disableflags=mjx.DisableBit(0))
        return mjx.step(model.replace(opt=options), data)


def standing_steps(settings, label, kind, integrator, copies):
    """Bare stepping of standing bodies with jittered targets, by a `kind` of `Physics`."""
    options = settings.on_mjx | {"integrator": integrator}
    episodes = shapegym.sb3.make_vec_env("reach", settings.envs, **options).episodes
    episodes.reset()
    sim, count = episodes.sim, copies * settings.envs
    physics = kind(settings.simulator, integrator, sim.physics.device, count)
    inputs = on_device(sim, sim.target + np.random.default_rng(0).normal(0, 0.1, sim.target.shape))
    inputs = jax.tree.map(lambda array: jax.numpy.concat([array] * copies), inputs)
    return lambda: {f"MJX {settings.simulator} {integrator} x {count}, {label}": timed(count, physics.step, *inputs)}


def large_steps(settings):
    yield standing_steps(settings, "bare stepping", Physics, settings.integrator, 4)


def stock_steps(settings):
    if (settings.device, settings.simulator) == ("cuda", "jax"):  # Warp steps that way already; a CPU can deadlock
        yield standing_steps(settings, "plain mjx.step", StockPhysics, "implicitfast", 1)


def cpu_steps(settings):
    def bare(twins, integrator, sim, targets):
        if not twins:
            twins.append(Simulations(sim.bodies).batch)
        twins[0].state[:], twins[0].ctrl = sim.batch.state, targets
        return timed(len(targets), twins[0].step, None, SUBSTEPS[integrator], mujoco.mjtStage.mjSTAGE_NONE)

    for integrator in settings.cpu_integrators:
        for name in settings.policies:
            label, count = f"mujoco.batch {integrator}", min(settings.envs, 35 * 64)
            yield environment(label, name, count, partial(bare, [], integrator), integrator=integrator)


def ppo_samples(settings):
    """Collecting and learning, as in `shapegym train reach --device DEVICE --horizon 8`."""

    def turn(label, model, samples):
        return {label: timed(samples, partial(model.learn, samples, reset_num_timesteps=False))}

    for options in (settings.on_mjx, {"simulator": "mujoco"}):
        recipe = Recipe(envs=settings.envs, horizon=8)
        model = ShapePPO(shapegym.sb3.make_vec_env("reach", recipe.envs, **options), recipe, settings.device)
        yield partial(turn, f"PPO samples, {options['simulator']} x {recipe.envs}", model, recipe.envs * recipe.horizon)


def avatar_points(settings):
    """Signed distances of newly posed bodies, at points scattered 7 cm about their joints."""
    model, bodies = load_torch(device=settings.device), max(1, settings.envs // 32)
    random = partial(torch.randn, device=settings.device)
    shape, pose = random(bodies, 96), 0.2 * random(bodies, 24, 3)
    points = model.joints(shape, pose).repeat(1, 64, 1) + 0.07 * random(bodies, 24 * 64, 3)
    label = f"avatar points, {bodies} bodies x {points.shape[1]}"
    yield lambda: {label: timed(bodies * points.shape[1], lambda: model(points, shape, pose).sum().item())}


def success(settings):
    """The same episodes on both."""
    for name in settings.judged or settings.policies:
        for options in (settings.on_mjx, {"simulator": "mujoco"}):
            report = shapegym.evaluate(name, episodes=settings.episodes, **options)
            print(f"{name}, success on {options['simulator']}: {report.success:.4f} of 35 x {settings.episodes}")
    return ()


PARTS = dict(
    zip(
        get_args(Part),
        (mjx_steps, cpu_steps, avatar_points, ppo_samples, large_steps, stock_steps, success),
        strict=True,
    )
)


def main(settings):
    started, turns, failures = time.perf_counter(), [], []

    def released():
        return settings.wait_for and settings.wait_for.exists()

    @contextmanager
    def surviving(part):
        try:
            yield
        except Exception:
            failures.append(part)
            traceback.print_exc()

    cores = usable_cores()
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{gpu}, {cores} cores, mujoco {mujoco.__version__}, jax {jax.__version__}, torch {torch.__version__}")
    for part in settings.parts:
        if time.perf_counter() - started < settings.prepare_seconds and not (turns and released()):
            with surviving(part):
                for turn in PARTS[part](settings):
                    turn(), turn()  # the second takes the path with resets
                    turns.append((part, turn))
            print(f"{part}: {time.perf_counter() - started:.0f} s", flush=True)
    while settings.wait_for and not released():
        time.sleep(0.1)
    print("\n| what | a second |\n|---|---|")
    for part, turn in turns:
        with surviving(part):
            results, began = [], time.perf_counter()
            while time.perf_counter() - began < settings.seconds:
                results.append(turn())
            phases = sum((result.pop("ms", Counter()) for result in results), Counter())
            for name in results[0]:
                done, seconds = np.sum([result[name] for result in results], axis=0)
                print(f"| {name} | {done / seconds:,.0f} |", flush=True)
            if phases:
                each = ", ".join(f"{phase} {1e3 * seconds / len(results):.2f}" for phase, seconds in phases.items())
                print(f"| milliseconds a step: {each} | |", flush=True)
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}")


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
