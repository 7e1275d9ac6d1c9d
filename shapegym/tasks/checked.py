"""Calling a task's members, with errors that name the one that gives something it should not."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from shapegym.body.anatomy import JOINTS, LINKS
from shapegym.sim.layout import PropLayout
from shapegym.sim.state import Array, Memory, Push, State
from shapegym.tasks.draws import Noise
from shapegym.tasks.task import Bodies, Random, Start, Task

_KINDS = {"booleans": "b", "whole numbers": "biu", "numbers": "biuf"}  # as `dtype.kind`
_BOOL = np.dtype(bool)


class CheckedTask:
    """Named arrays are checked once for each size of batch, so later steps pay only for the look-up.

    The members that take a state look only at shapes and types, which MJX knows while it compiles.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._term_names = frozenset(task.reward_weights)
        self._passed: set[tuple[str, int]] = set()
        if self.has("advance") and not task.memory:
            self._refuse("advance", "has nothing to change: declare the task's `memory`")
        if not set(task.gaits or ()) <= {"walking", "running"}:
            self._refuse("gaits", f"must be a tuple of 'walking' and 'running', not {task.gaits!r}")
        for member in ("arrange", "ground_height"):
            if self.has(member) and not self.has("scene"):
                self._refuse(member, "is for terrain, but the task has no `scene`")
        for name in task.reward_weights:
            if f"_{name}" in task.reward_weights:
                self._refuse("reward_weights", f"has '_{name}', which a vector environment's info uses for {name!r}")

    def has(self, member: str) -> bool:
        """Whether the task has its own version of an optional member."""
        return getattr(getattr(self._task, member), "__func__", None) is not getattr(Task, member)

    def start(self, body: Bodies, random: Random, props: Mapping[str, PropLayout]) -> Start:
        start, count = self._task.start(body, random), len(body.rows)
        if not isinstance(start, Start):
            self._refuse("start", f"must return a shapegym.Start, not a {type(start).__name__}")
        arrays = {"qpos": (start.qpos, 7 + len(JOINTS))}
        if start.goal is not None:
            arrays["goal"] = start.goal, 3
        if np.any(start.qvel):
            arrays["qvel"] = start.qvel, 6 + len(JOINTS)  # type: ignore[assignment]
        for name, pose in start.props.items():
            if name not in props or props[name].qpos is None:
                self._refuse("start", f"places {name!r}, but the scene has no prop of that name with a free joint")
            arrays[f"pose of {name!r}"] = pose, 7
        for name, (values, width) in arrays.items():
            self._require(f"start's {name}", values, (count, width))
            self._require_finite(f"start's {name}", values)
        if self._is_new("start", start.memory, count):
            self._require_memory("start", start.memory, count)
        return start

    def arrange(self, state: State, count: int) -> np.ndarray:
        """`count` is the number of boxes in the terrain."""
        boxes = np.asarray(self._call("arrange", state))
        self._require("arrange", boxes, (len(state.qpos), count, 10))
        self._require_finite("arrange", boxes)
        if (boxes[..., 7:] <= 0).any() or not boxes[..., 3:7].any(axis=-1).all():
            self._refuse("arrange", "must give each box an orientation, and half sizes above zero")
        return boxes

    def advance(self, state: State, noise: Noise) -> Memory:
        memory = self._call("advance", state, noise)
        if self._is_new("advance", memory, count := len(state.qpos)):
            self._require_memory("advance", memory, count)
        return memory

    def pushes(self, state: State) -> Sequence[Push]:
        pushes = self._call("pushes", state)
        if not isinstance(pushes, list | tuple) or not all(isinstance(push, Push) for push in pushes):
            self._refuse("pushes", f"must give a list of shapegym.Push, not a {type(pushes).__name__} of other things")
        for push in pushes:
            self._require("pushes' acceleration", push.acceleration, (len(state.qpos), 3))
            self._require_finite("pushes' acceleration", push.acceleration)
            if push.link is not None and push.link not in range(len(LINKS)):
                self._refuse("pushes", f"has the link {push.link!r}, which is not an index into shapegym.LINKS")
        return pushes

    def observe(self, state: State, taken: Collection[str]) -> dict[str, Array]:
        """`taken` are the names of the body's own blocks."""
        blocks = self._call("observe", state)
        if self._is_new("observe", blocks, count := len(state.qpos)):
            for name, block in blocks.items():
                if name in taken or name == "shape":
                    self._refuse("observe", f"has a block named {name!r}, as the body's observation does: rename it")
                self._require(f"observe[{name!r}]", block, (count, np.shape(block)[1] if np.ndim(block) == 2 else "k"))
            self._passed.add(("observe", count))
        return blocks

    def reward_terms(self, state: State) -> dict[str, Array]:
        terms, weights = self._call("reward_terms", state), self._task.reward_weights
        if self._is_new("reward_terms", terms, count := len(state.qpos)):
            for name, term in terms.items():
                self._require(f"reward_terms[{name!r}]", term, (count,))
            self._passed.add(("reward_terms", count))
        if terms.keys() != self._term_names:
            self._refuse("reward_terms", f"gives {list(terms)}, but its reward_weights are for {list(weights)}")
        return terms

    def flags(self, member: str, state: State) -> Array | None:
        """What `goal_reached`, `failed`, `finished` or `succeeded` gives. All but the first may give None."""
        flags = self._call(member, state)
        if type(flags) is np.ndarray and flags.dtype is _BOOL and flags.shape == (len(state.qpos),):
            return flags  # the usual case, which every step takes
        if flags is not None or member == "goal_reached":
            self._require(member, flags, (len(state.qpos),), "booleans")
        return flags

    def require_finite(self, state: State, member: str) -> None:
        """Find and name a NaN or an infinity in what `observe` or `reward_terms` gives for `state`."""
        for name, values in self._call(member, state).items():
            self._require_finite(f"{member}[{name!r}]", values)

    def _call(self, member: str, *arguments: Any) -> Any:
        try:
            return getattr(self._task, member)(*arguments)
        except (ValueError, TypeError) as error:
            if "read-only" not in str(error) and "'mappingproxy' object does not support item" not in str(error):
                raise
            name = type(self._task).__name__
            raise ValueError(f"{name}.{member} writes into its state, which is read-only: work on a copy") from error

    def _is_new(self, member: str, named: Any, count: int) -> bool:
        if (member, count) in self._passed:
            return False
        if not isinstance(named, Mapping):
            self._refuse(member, f"must give a dictionary of named arrays, not a {type(named).__name__}")
        return True

    def _require_memory(self, member: str, memory: Memory, count: int) -> None:
        for name, values in memory.items():
            if name not in self._task.memory:
                self._refuse(member, f"gives the memory {name!r}, which the task's `memory` does not declare")
            default = np.asarray(self._task.memory[name])
            kind = next(kind for kind, codes in _KINDS.items() if default.dtype.kind in codes)
            self._require(f"{member}'s memory {name!r}", values, (count, *default.shape), kind)
            self._require_finite(f"{member}'s memory {name!r}", values)
        self._passed.add((member, count))

    def _require(self, what: str, values: Any, shape: tuple, kind: str = "numbers") -> None:
        array = values if hasattr(values, "dtype") else np.asarray(values)
        if array.shape != shape or array.dtype.kind not in _KINDS[kind]:
            wanted = str(("n", *shape[1:])).replace("'", "")
            given = "None" if values is None else f"{array.dtype} of shape {array.shape}"
            self._refuse(what, f"must be {kind} of shape {wanted}, but for n = {shape[0]} it is {given}")

    def _require_finite(self, what: str, values: Any) -> None:
        if not np.isfinite(values).all():
            self._refuse(what, "holds a NaN or an infinity")

    def _refuse(self, what: str, problem: str) -> NoReturn:
        raise ValueError(f"{type(self._task).__name__}.{what} {problem}")
