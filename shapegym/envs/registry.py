"""Task ids. Gymnasium's registry is the only one."""

import re
import sys
from importlib import import_module

import gymnasium as gym

from shapegym.tasks.getup import GetUp
from shapegym.tasks.location import Location
from shapegym.tasks.reach import Reach
from shapegym.tasks.steer import Steer
from shapegym.tasks.strike import Strike
from shapegym.tasks.task import Task
from shapegym.tasks.terrain import Terrain
from shapegym.tasks.track import Track

BUILT_IN: dict[str, type[Task]] = {
    task.__name__.lower(): task for task in (GetUp, Location, Reach, Steer, Strike, Terrain, Track)
}


class _TaskName(str):
    """A spec's "my_module:MyTask-v0". It is text in JSON, and brings its class along when pickled for a worker."""

    task: type[Task]


def register_task(env_id: str, task: type[Task]) -> None:
    """Make `task` available as `env_id` to `gym.make`, `gym.make_vec`, the SB3 view and every command."""
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise ValueError(f"register_task takes a subclass of shapegym.Task, not {task!r}")
    # Importing the caller's module is what registers the task in another process.
    name = _TaskName(f"{sys._getframe(1).f_globals.get('__name__', '')}:{env_id}")
    name.task = task
    gym.register(
        env_id,
        entry_point="shapegym.envs.single:ShapeEnv",
        vector_entry_point="shapegym.envs.vector:ShapeVectorEnv",
        kwargs={"task": name},
    )


def _registered() -> dict[str, type[Task]]:
    names = {env_id: spec.kwargs.get("task") for env_id, spec in gym.registry.items()}
    return {env_id: name.task for env_id, name in names.items() if isinstance(name, _TaskName)}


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
    if isinstance(name, _TaskName):
        return name.task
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
