"""Simulations that step on MJX, each with a body of its own."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from shapegym.body.model import Body, Sizes, build_body
from shapegym.sim.cpu import ALL, Rows, Simulations, Work
from shapegym.sim.dynamics import Factors
from shapegym.sim.mjx.model import body_row
from shapegym.sim.mjx.physics import Coordinates, Derived, Physics
from shapegym.sim.state import Array, State

# JAX would take three quarters of the GPU's memory, which the learner needs too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
_ROWS_A_TRANSFER = 256  # a fixed number, because each new one would be compiled


@jax.jit
def _scatter(tables: Any, rows: Array, values: Any) -> Any:
    return jax.tree.map(lambda table, part: table.at[rows].set(part), tables, values)


def _with_rows(tables: Any, rows: np.ndarray, values: Any) -> Any:
    """Arrays on the device, with their `rows` replaced."""
    for start in range(0, len(rows), _ROWS_A_TRANSFER):
        part = np.arange(start, start + _ROWS_A_TRANSFER).clip(max=len(rows) - 1)
        tables = _scatter(tables, rows[part], _select(values, part))
    return tables


def _select(arrays: Any, rows: Rows) -> Any:
    return jax.tree.map(lambda array: array.copy() if isinstance(rows, slice) else array[rows], arrays)


def _float32(arrays: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(np.float32), arrays)


def _of_state(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Those that are fields of both `Derived` and `State`."""
    return {name: arrays[name] for name in Derived._fields if name != "twists"}


def _on_fields(function: Callable[..., Any], arguments: tuple, fields: dict[str, Any], sizes: Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return function(State(**fields, body=Sizes(*sizes.T)), *arguments)


class MjxSimulations(Simulations):
    """Steps and tasks run on `device`. Starts, which are few and irregular, stay with MuJoCo on the CPU.

    The coordinates stay on the device. They are fetched when asked for, and sent back where they may have changed.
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
        self.coordinates = Coordinates(self._qpos, self._qvel, self.batch.bind("qacc_warmstart"))
        # A `Derived` on the host, which both MuJoCo's starts and MJX's steps write to.
        self._at_start = Derived(**_of_state(self._arrays), twists=super().twists())
        self._mirrors = Derived(*(field.copy() for field in self._at_start))
        self._arrays |= _of_state(self._mirrors._asdict())
        self.keep({})
        self._stale = np.zeros(len(bodies), dtype=bool)  # rows on which the host is behind the device
        self._edited = np.ones(len(bodies), dtype=bool)  # and those on which it is ahead
        self._coordinates: Coordinates  # on the device, from the first step on
        self._sent_force: Array | None = None
        self._targets = np.zeros(self.target.shape, np.float32)
        self._helper = ThreadPoolExecutor(1)
        self._compiled: dict[tuple, Callable[..., Any]] = {}

    def __getstate__(self) -> tuple:
        return super().__getstate__(), self._choice

    def __setstate__(self, stored: tuple) -> None:
        (bodies, factors, threads, memory, ground, saved), choice = stored
        MjxSimulations.__init__(self, bodies, threads, *choice)
        self.set_bodies(range(len(bodies)), bodies, factors)
        self.keep(memory, ground)
        self.restore(saved)

    def save(self) -> dict[str, np.ndarray]:
        return super().save() | {name: array.copy() for name, array in self._mirrors._asdict().items()}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        super().restore(saved)
        for name, mirror in self._mirrors._asdict().items():  # MuJoCo has just derived them, with other rounding
            mirror[:] = saved.get(name, mirror)

    def set_bodies(self, rows: Sequence[int], bodies: Sequence[Body], factors: Sequence[Factors] = ()) -> None:
        super().set_bodies(rows, [build_body(body.shape) for body in bodies], factors)
        integrator = self.physics.integrator
        values = np.array([body_row(self.bodies[row].shape, integrator, self.factors[row]) for row in rows])
        self.table = _with_rows(self.table, np.array(rows), values)

    def _lend(self, array: np.ndarray) -> np.ndarray:
        if array is self._force:
            self._sent_force = None
        else:
            self.fetch()
            self._edited[:] = True
        return array

    def _forward(self, rows: np.ndarray) -> None:
        super()._forward(rows)
        for mirror, field in zip(self._mirrors, self._at_start, strict=True):
            mirror[rows] = field[rows]
        self._stale[rows], self._edited[rows] = False, True

    def twists(self) -> np.ndarray:
        return self._mirrors[-1]

    def step(self, rows: Rows, target: np.ndarray, meanwhile: Work = None) -> np.ndarray:
        self._require_pool()
        active = np.zeros(len(self.bodies), dtype=bool)
        active[rows], self._targets[rows] = True, target
        table, (targets, moving) = self.table, jax.device_put((self._targets, active), self.physics.device)
        self._send_edits()
        coordinates, force = self._coordinates, self._sent_force

        def on_host() -> list[Array]:
            self._aim(rows, target)
            sent = self._send([self.previous_target, self.goal, self.sizes])
            if meanwhile:
                meanwhile()
            return sent

        # Launching a step's thousands of kernels occupies this thread for about as long as they run.
        hosting = self._helper.submit(on_host)
        try:
            stepped = self.physics.step(table, coordinates, targets, force, moving)
        finally:
            previous_target, goal, sizes = hosting.result()
        self._coordinates, self._derived, diverged = stepped
        given = {"target": targets, "previous_target": previous_target, "goal": goal}
        moved = {"qpos": self._coordinates.qpos, "qvel": self._coordinates.qvel, **_of_state(self._derived._asdict())}
        self._on_device = given | moved, sizes
        if self._pushed:
            self._end_pushes(rows)
        self._stale |= active
        self._edited &= ~active
        return _select(np.asarray(diverged), rows)

    def _send_edits(self) -> None:
        if self._sent_force is None:
            self._sent_force = self._send(self._force)
        if self._edited.all():
            self._coordinates, self._sent_force = self._send((self.coordinates, self._force))
        elif len(rows := np.flatnonzero(self._edited)):
            values = _float32(_select((self.coordinates, self._force), rows))
            self._coordinates, self._sent_force = _with_rows((self._coordinates, self._sent_force), rows, values)
        self._edited[:] = False

    def _send(self, arrays: Any) -> Any:
        return jax.device_put(_float32(arrays), self.physics.device)

    def fetch(self, rows: Rows = ALL) -> None:
        if self._stale[rows].any():
            behind = ALL if self._stale.all() else np.flatnonzero(self._stale)
            fetched = jax.device_get((*self._coordinates, *self._derived))
            for mirror, values in zip((*self.coordinates, *self._mirrors), fetched, strict=True):
                mirror[behind] = values[behind]
            self._stale[:] = False

    def state(self, rows: Rows = ALL) -> State:
        self.fetch(rows)
        return super().state(rows)

    def compute_in_place(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if (key := (function, arguments)) not in self._compiled:
            self._compiled[key] = jax.jit(partial(_on_fields, function, arguments))
        fields, sizes = self._on_device
        counted = _select({"steps": self.steps, "memory": self.memory}, ALL)
        try:
            return self._compiled[key](fields | counted, sizes)
        except jax.errors.JAXTypeError as error:
            raise TypeError(
                "On MJX a task's functions are compiled: use state.xp, not numpy, and state.xp.where, not if"
            ) from error

    def compute(self, function: Callable[..., Any], rows: Rows, *arguments: Any) -> Any:
        return _select(jax.device_get(self.compute_in_place(function, *arguments)), rows)
