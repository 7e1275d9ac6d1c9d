"""Measure how well simulated bodies match their avatars, and how fast a skinned character runs in processor time."""

import resource
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import mujoco
import numpy as np
import tyro

import avatar
import shapegym
from shapegym import BodyShape
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.model import build_body
from shapegym.body.motion import body_pose
from shapegym.body.selection import resolve_shapes
from shapegym.body.skin import body_skin
from shapegym.playback.take import record
from shapegym.render.display import Display

Part = Literal["match", "speed", "memory"]


def seconds(function: Callable[[], Any]) -> float:
    began = time.process_time()
    function()
    return time.process_time() - began


def match() -> None:
    """The compiled models of the 50 evaluation avatars against `Avatar.measure`, which meshes the field."""
    model, rows = avatar.load(), []
    for shape in resolve_shapes("avatars"):
        own, compiled = model.measure(shape.physique.shape), build_body(shape).model
        data = mujoco.MjData(compiled)
        mujoco.mj_kinematics(compiled, data)
        height, mass = data.geom("head").xpos[2] + compiled.geom("head").size[0], compiled.body_mass.sum()
        rows.append((own.height, own.weight, 100 * abs(height - own.height), 100 * abs(mass / own.weight - 1)))
    for name, values in zip(
        ("height, m", "mass, kg", "height error, cm", "mass error, %"), np.array(rows).T, strict=True
    ):
        print(f"{name}: mean {values.mean():.2f}, from {values.min():.2f} to {values.max():.2f}")


def speed() -> None:
    model, policy = avatar.load(), shapegym.load_policy("location")
    times = [seconds(partial(BodyShape.from_avatar, model, model.sample_shape(seed))) for seed in range(21)]
    print(f"from_avatar: {1000 * np.median(times):.0f} ms")
    times = [seconds(partial(model.template, model.sample_shape(seed))) for seed in range(21)]
    print(f"template: {1000 * np.median(times):.0f} ms")
    shape = BodyShape.from_avatar(model)
    body_skin(BodyShape(), 0.03)  # imports
    print(f"an avatar's skin: {seconds(partial(body_skin, shape)):.2f} s, {len(body_skin(shape).faces):,} triangles")

    def episode() -> None:
        (take,) = record(policy, [shape])
        for qpos in take.qpos:
            body_skin(shape).deformed(*body_pose(shape, qpos))

    (take,) = record(policy, [shape])
    print(f"policy, physics and skinning: {len(take.qpos) / CONTROL_HZ / seconds(episode):.1f} x real time")
    with closing(Display("rgb_array")) as display:
        for name, shown in (("mannequin", take), ("skin", take.dressed())):
            times = [seconds(partial(display.draw_figures, [shown.figure(frame)])) for frame in range(40)]
            print(f"drawing the {name} at 640 x 480: {1 / np.median(times):.0f} frames a second")


def memory() -> None:
    env = shapegym.ShapeRandomization(gym.make("ShapeReach-v0"), shapes=shapegym.sample_avatars(600))
    env.reset(seed=0)
    for count in range(1, 20_001):
        env.reset()
        if count in (2000, 20_000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"peak memory after {count:,} resets over 600 avatars: {peak:.0f} MB")


def main(parts: tuple[Part, ...] = ("memory", "match", "speed")) -> None:
    for part in parts:
        {"match": match, "speed": speed, "memory": memory}[part]()


if __name__ == "__main__":
    tyro.cli(main)
