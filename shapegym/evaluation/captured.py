"""How smoothly people walk: the reference for a policy's walking jerk."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import mujoco
import numpy as np

from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.evaluation.quality import is_walking, jerk

TABLE = Path(__file__).with_name("captured_walking.json")


def walking_jerk(shape: BodyShape, clips: Iterable[np.ndarray]) -> float:
    """The mean over `clips`, each `qpos` (T, 35) at 30 Hz on `shape`, of the jerk on its walking steps."""
    model = build_body(shape).model
    data = mujoco.MjData(model)
    means = []
    for clip in clips:
        links = np.empty((len(clip), model.nbody - 1, 3))
        for frame, qpos in enumerate(clip):
            data.qpos = qpos
            mujoco.mj_kinematics(model, data)
            links[frame] = data.xpos[1:]
        means.append(jerk(links[:-3], links[1:-2], links[2:-1], links[3:])[is_walking(links[2:-1], links[3:])].mean())
    return float(np.mean(means))


@cache
def _table() -> dict:
    return json.loads(TABLE.read_text(encoding="utf-8"))


def captured_walking_jerk(shape: BodyShape) -> float:
    """The walking jerk of captured walks retargeted to `shape`: interpolated within the grid, NaN outside it."""
    table = _table()
    at_arms = [np.interp(shape.arms, table["arms"], row, np.nan, np.nan) for row in table["walking_jerk"]]
    return float(np.interp(shape.legs, table["legs"], at_arms, np.nan, np.nan))
