"""Simulations that step on MJX, each with a body of its own."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from shapegym.body.model import Body, Sizes, build_body
from shapegym.sim.cpu import ALL, Rows, Simulations
from shapegym.sim.mjx_model import body_row
from shapegym.sim.mjx_physics import Motion, Physics
from shapegym.sim.state import Array, State

# JAX would take three quarters of the GPU's memory, which the learner needs too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_BODIES_A_TRANSFER = 256  # a fixed number, because each new one would be compiled


@jax.jit(donate_argnums=0)
def _with_rows(table: Array, rows: Array, values: Array) -> Array:
    return table.at[rows].set(values)


def _on_fields(function: Callable[..., Any], arguments: tuple, fields: tuple, sizes: Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return function(State(*fields, Sizes(*sizes.T)), *arguments)  # type: ignore[call-arg]


class MjxSimulations(Simulations):
    """Steps and tasks run on `device`. Starts, which are few and irregular, stay with MuJoCo on the CPU.

    `qpos` and `qvel` are always current on the host. The rest of a `State` is fetched when it is asked for.
    """

    def __init__(
        self, bodies: Sequence[Body], threads: int | None, device: str, implementation: str, integrator: str
    ) -> None:
        try:
            present = jax.devices(device)
        except RuntimeError as error:
            raise ValueError(
                f"device is {device}, but JAX finds no CUDA GPU here ({error}). It needs an NVIDIA GPU, its driver"
                " and pip install '.[gpu]'; device='cpu' simulates without one"
            ) from None
        index = int(os.environ.get("LOCAL_RANK", "0")) % len(present)  # under torchrun, each process has its own GPU
        where, self.device = present[index], f"cuda:{index}" if device == "cuda" else device
        # Falls settle under the cheaper integrator, so they end as they do in the default environment.
        super().__init__([build_body(body.shape) for body in bodies], threads)
        self._choice = device, implementation, integrator
        self.physics = Physics(implementation, integrator, where, len(bodies))
        self.table = jax.device_put(np.stack([body_row(body.shape, integrator) for body in bodies]), where)
        self.motion = Motion(self.qpos, self.qvel, self.batch.bind("qacc_warmstart"))
        # A `Derived` on the host, which both MuJoCo's starts and MJX's steps write to.
        self._at_start = (*self._fields[2:7], super().twists())
        self._mirrors = [field.copy() for field in self._at_start]
        self._fields = (*self._fields[:2], *self._mirrors[:5], *self._fields[7:])
        self._stale = np.zeros(len(bodies), dtype=bool)  # rows whose mirrors are behind the device
        self._compiled: dict[tuple, Callable[..., Any]] = {}

    def __getstate__(self) -> tuple:
        return super().__getstate__(), self._choice

    def __setstate__(self, stored: tuple) -> None:
        (bodies, threads, *arrays), choice = stored
        MjxSimulations.__init__(self, bodies, threads, *choice)
        self._restore(*arrays)

    def set_bodies(self, rows: Sequence[int], bodies: Sequence[Body]) -> None:
        super().set_bodies(rows, [build_body(body.shape) for body in bodies])
        for start in range(0, len(rows), _BODIES_A_TRANSFER):
            part = slice(start, start + _BODIES_A_TRANSFER)
            values = np.stack([body_row(body.shape, self.physics.integrator) for body in bodies[part]])
            filled = np.arange(_BODIES_A_TRANSFER) % len(values)
            self.table = _with_rows(self.table, np.array(rows[part])[filled], values[filled])

    def _forward(self, rows: np.ndarray) -> None:
        super()._forward(rows)
        for mirror, field in zip(self._mirrors, self._at_start, strict=True):
            mirror[rows] = field[rows]
        self._stale[rows] = False

    def twists(self) -> np.ndarray:
        return self._mirrors[-1]

    def step(self, rows: Rows, target: np.ndarray) -> np.ndarray:
        active = np.zeros(len(self.bodies), dtype=bool)
        active[rows] = True
        self.previous_target[rows] = self.target[rows]
        self.target[rows] = target
        before, target, force = self._send((self.motion, self.target, self.external_force))
        moving = jax.device_put(active, self.physics.device)
        motion, self._derived, diverged = self.physics.step(self.table, before, target, force, moving)
        # These travel while the device works.
        *others, sizes = self._send((self.previous_target, self.goal, self.sizes))
        self._on_device = (motion.qpos, motion.qvel, *self._derived[:5], target, *others), sizes
        for mirror, values in zip(self.motion, jax.device_get(motion), strict=True):
            mirror[:] = values
        self._stale |= active
        return np.asarray(diverged)[rows].copy()

    def _send(self, arrays: Any) -> Any:
        return jax.device_put(jax.tree.map(lambda array: array.astype(np.float32), arrays), self.physics.device)

    def fetch(self, rows: Rows = ALL) -> None:
        if self._stale[rows].any():
            behind = ALL if self._stale.all() else np.flatnonzero(self._stale)
            for mirror, values in zip(self._mirrors, jax.device_get(self._derived), strict=True):
                mirror[behind] = values[behind]
            self._stale[:] = False

    def state(self, rows: Rows = ALL) -> State:
        self.fetch(rows)
        return super().state(rows)

    def compute_in_place(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if (key := (function, arguments)) not in self._compiled:
            self._compiled[key] = jax.jit(partial(_on_fields, function, arguments))
        try:
            return self._compiled[key](*self._on_device)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "On MJX a task's functions are compiled: use state.xp, not numpy, and state.xp.where, not if"
            ) from error

    def compute(self, function: Callable[..., Any], rows: Rows, *arguments: Any) -> Any:
        results = jax.device_get(self.compute_in_place(function, *arguments))
        return jax.tree.map(lambda array: array.copy() if isinstance(rows, slice) else array[rows], results)
