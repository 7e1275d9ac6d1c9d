"""An environment's keywords, checked and turned into what `Episodes` works with."""

from collections.abc import Mapping
from inspect import signature
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.tasks.task import Task


def made_task(task: Task | type[Task], arguments: Mapping[str, Any]) -> Task:
    accepted = signature(task).parameters if isinstance(task, type) else {}
    if unknown := [name for name in arguments if name not in accepted]:
        raise TypeError(f"This environment got an unexpected keyword argument {unknown[0]!r}")
    return task(**arguments) if isinstance(task, type) else task


def merged_weights(task: Task, changes: Mapping[str, float]) -> dict[str, float]:
    merged = {**task.reward_weights, **changes}
    for name, weight in merged.items():
        if name not in task.reward_weights:
            raise ValueError(f"There is no reward term {name!r}; this task has {', '.join(task.reward_weights)}")
        if not isinstance(weight, Real) or not isfinite(weight):
            raise ValueError(f"The weight of {name!r} must be a finite number, not {weight!r}")
    return merged


def cut_at(decisions: int | None, steps_each: int) -> int | None:
    if decisions in (None, -1):  # Gymnasium's two ways to ask for no limit
        return None
    if not isinstance(decisions, int | np.integer) or decisions < 1:
        raise ValueError(f"max_episode_steps must be a whole number from 1 up, not {decisions!r}")
    return int(decisions) * steps_each


def episode_steps(seconds: float) -> int:
    if not isinstance(seconds, Real) or not 1 <= float(seconds) <= 1e6:
        raise ValueError(f"episode_seconds must be from 1 (success takes a second) to 1e6, not {seconds!r}")
    return round(float(seconds) * CONTROL_HZ)
