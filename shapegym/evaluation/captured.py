"""How smoothly people walk and run: the reference for a policy's jerk."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import mujoco
import numpy as np

from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.evaluation.quality import WALKING_SPEED, jerk, pelvis_speed


def table_path(gait: str) -> Path:
    return Path(__file__).with_name(f"captured_{gait}.json")


def travelling_jerk(shape: BodyShape, clips: Iterable[np.ndarray]) -> float:
    """The mean over `clips`, each `qpos` (T, 35) at 30 Hz on `shape`, of the jerk on steps at a walk or faster."""
    model = build_body(shape).model
    data = mujoco.MjData(model)
    means = []
    for clip in clips:
        links = np.empty((len(clip), model.nbody - 1, 3))
        for frame, qpos in enumerate(clip):
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            links[frame] = data.xpos[1:]
        moving = pelvis_speed(links[2:-1], links[3:]) > WALKING_SPEED
        means.append(jerk(links[:-3], links[1:-2], links[2:-1], links[3:])[moving].mean())
    return float(np.mean(means))


@cache
def _table(gait: str) -> dict:
    return json.loads(table_path(gait).read_text(encoding="utf-8"))


def captured_jerk(shape: BodyShape, gait: str = "walking") -> float:
    """The jerk of captured "walking" or "running" on `shape`: interpolated within the grid, NaN outside it."""
    table = _table(gait)
    at_arms = [np.interp(shape.arms, table["arms"], row, np.nan, np.nan) for row in table[f"{gait}_jerk"]]
    return float(np.interp(shape.legs, table["legs"], at_arms, np.nan, np.nan))
