"""Humanoid control environments in many body shapes. Importing this registers them with Gymnasium."""

import os
from importlib import import_module
from types import ModuleType

from shapegym.body import mirror
from shapegym.body.anatomy import JOINT_NAMES, LINKS
from shapegym.body.avatars import sample_avatars
from shapegym.body.motion import as_motion
from shapegym.body.shape import BODY_SHAPES, SPLITS, BodyShape
from shapegym.envs.policy import Policy, load_policy
from shapegym.envs.registry import register_task
from shapegym.envs.wrappers import ShapeConditioning, ShapeRandomization, SkillActions
from shapegym.evaluation.benchmark import evaluate
from shapegym.evaluation.generalization import generalization
from shapegym.evaluation.imitation import imitate
from shapegym.evaluation.report import Report
from shapegym.sim.dynamics import Dynamics
from shapegym.sim.state import Push, State
from shapegym.tasks import rewards
from shapegym.tasks.task import Start, Task, standing_start

# After each operation, torch's idle OpenMP threads spin for milliseconds on the cores that physics needs next,
# which costs PPO a quarter of its speed. torch reads this when it is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__all__ = [
    "BODY_SHAPES",
    "JOINT_NAMES",
    "LINKS",
    "SPLITS",
    "BodyShape",
    "Dynamics",
    "Policy",
    "Push",
    "Report",
    "ShapeConditioning",
    "ShapeRandomization",
    "SkillActions",
    "Start",
    "State",
    "Task",
    "as_motion",
    "evaluate",
    "generalization",
    "imitate",
    "load_policy",
    "mirror",
    "register_task",
    "rewards",
    "sample_avatars",
    "standing_start",
]


def __getattr__(name: str) -> ModuleType:
    if name == "sb3":  # imports torch, so only on demand
        return import_module("shapegym.sb3")
    raise AttributeError(f"module 'shapegym' has no attribute {name!r}")
