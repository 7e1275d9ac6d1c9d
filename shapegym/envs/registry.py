"""Task ids. Gymnasium's registry is the only one."""

import re
from functools import partial
from importlib import import_module

import gymnasium as gym

from shapegym.envs.single import ShapeEnv
from shapegym.envs.vector import ShapeVectorEnv
from shapegym.tasks.getup import GetUp
from shapegym.tasks.location import Location
from shapegym.tasks.reach import Reach
from shapegym.tasks.task import Task
from shapegym.tasks.track import Track

BUILT_IN: dict[str, type[Task]] = {"getup": GetUp, "location": Location, "reach": Reach, "track": Track}


def register_task(env_id: str, task: type[Task]) -> None:
    """Make `task` available as `env_id` to `gym.make`, `gym.make_vec`, the SB3 view and every command."""
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise ValueError(f"register_task takes a subclass of shapegym.Task, not {task!r}")
    # Gymnasium reads the render modes off the entry point.
    single = partial(ShapeEnv, task)
    single.metadata = ShapeEnv.metadata  # type: ignore[attr-defined]
    gym.register(env_id, entry_point=single, vector_entry_point=partial(ShapeVectorEnv, task))


def _registered() -> dict[str, type[Task]]:
    points = {env_id: spec.entry_point for env_id, spec in gym.registry.items()}
    return {
        key: point.args[0] for key, point in points.items() if isinstance(point, partial) and point.func is ShapeEnv
    }


def resolve_id(name: str) -> str:
    """The registered id for "reach", "ShapeReach-v0" or "my_module:MyTask-v0", which imports that module first."""
    module, _, env_id = name.rpartition(":")
    if re.fullmatch(r"\w[\w.]*", module):
        import_module(module)
    if env_id in BUILT_IN:
        env_id = f"Shape{BUILT_IN[env_id].__name__}-v0"
    if env_id not in _registered():
        raise ValueError(
            f"There is no task {name!r}; choose from {', '.join([*BUILT_IN, *_registered()])},"
            " or name your own as my_module:MyTask-v0"
        )
    return env_id


def task_of(name: str) -> type[Task]:
    env_id = resolve_id(name)
    return _registered()[env_id]


def id_of(task: type[Task]) -> str:
    """The id that `task` was registered under."""
    for env_id, registered in _registered().items():
        if registered is task:
            return env_id
    raise ValueError(f"{task.__name__} has no id: call shapegym.register_task first")


for _task in BUILT_IN.values():
    register_task(f"Shape{_task.__name__}-v0", _task)
