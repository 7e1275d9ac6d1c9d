"""Simulations on MuJoCo's thread pool, each with a body of its own."""

import os
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from avatar.support.cores import usable_cores
from shapegym.body.anatomy import CONTROL_HZ, JOINTS, LINKS
from shapegym.body.model import Body, Sizes
from shapegym.sim.state import State, frozen

Rows = np.ndarray | slice
ALL = slice(None)
Work = Callable[[], None] | None

_CURRENT = mujoco.mjtStage.mjSTAGE_VEL.value
_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value
# An MjData for each simulation saves recomputing kinematics, until they no longer fit in the cache.
_MOST_PERSISTENT = 64
RUNAWAY_SPEED_SQUARED = 1e7
_AT_REST, _SETTLE_CHECKS_A_SECOND, _SETTLE_SECONDS = 0.15, 10, 4


def _keep_warnings_out_of_files() -> None:
    """MuJoCo appends warnings to a file in the working folder by default; divergence is reported in `info`."""
    config = mujoco.MjLogConfig.get()
    if config.logto_file and config.logfile == "MUJOCO_LOG.TXT":
        config.logto_file = False
        config.set()


class Simulations:
    """The physics of a batch. Methods take `rows`: an array of simulation indices, or `ALL`.

    `qpos`, `qvel` and `external_force` may be written to. Ask for them anew after each step, which MJX relies on.
    """

    device = "cpu"  # as torch names it

    def __init__(self, bodies: Sequence[Body], threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, not {threads}")
        _keep_warnings_out_of_files()
        count = len(bodies)
        self.threads = threads
        self._substeps = round(1 / (CONTROL_HZ * bodies[0].model.opt.timestep))
        self.bodies = list(bodies)
        pool = min(count, threads or usable_cores())
        self._pool_owner = os.getpid() if pool > 1 else None
        self.batch = Batch(bodies[0].model, count, pool, count <= _MOST_PERSISTENT)
        self.batch.set_models([body.model for body in bodies])
        self.sizes = np.array([body.sizes for body in bodies])
        self.previous_target = np.zeros((count, len(JOINTS)))
        self.goal = np.zeros((count, 3))
        self.keep({})
        self._qpos, self._qvel, self.target = (self.batch.bind(name) for name in ("qpos", "qvel", "ctrl"))
        self._force = self.batch.bind("xfrc_applied")[:, 1:, :3]
        sensors = self.batch.bind("sensordata")
        self._expose(
            self._qpos,
            self._qvel,
            self.batch.bind("xpos")[:, 1:],
            self.batch.bind("xmat")[:, 1:].reshape(count, len(LINKS), 3, 3),
            sensors[:, : len(LINKS)],
            self.batch.bind("subtree_com")[:, 1],
            sensors[:, len(LINKS) :],
            self.target,
            self.previous_target,
            self.goal,
        )
        self.all_sizes = Sizes(*frozen(self.sizes.T))

    def _expose(self, *fields: np.ndarray) -> None:
        """Make these the arrays of `state`, in its order."""
        self._fields = tuple(frozen(field.view()) for field in fields)

    def keep(self, memory: dict[str, np.ndarray]) -> None:
        """Make these (N, ...) arrays the `memory`, to be written in place, which `state` shows."""
        self.memory = memory
        self._shown_memory = MappingProxyType({name: frozen(values.view()) for name, values in memory.items()})

    @property
    def qpos(self) -> np.ndarray:
        return self._lend(self._qpos)

    @property
    def qvel(self) -> np.ndarray:
        return self._lend(self._qvel)

    @property
    def external_force(self) -> np.ndarray:
        """(N, 15, 3) on each link."""
        return self._lend(self._force)

    def _lend(self, array: np.ndarray) -> np.ndarray:
        return array

    def __getstate__(self) -> tuple:
        self.fetch()
        # A Batch does not pickle, but its state rows and models determine it.
        return self.bodies, self.threads, self.batch.state, self.previous_target, self.goal, self.memory

    def __setstate__(self, stored: tuple) -> None:
        bodies, threads, *arrays = stored
        Simulations.__init__(self, bodies, threads)
        self._restore(*arrays)

    def _restore(self, state: np.ndarray, previous_target: np.ndarray, goal: np.ndarray, memory: dict) -> None:
        self.keep(memory)
        self.batch.state[:], self.previous_target[:], self.goal[:] = state, previous_target, goal
        self._forward(np.arange(len(state)))

    def state(self, rows: Rows = ALL) -> State:
        if isinstance(rows, slice):
            return State(*self._fields, self.all_sizes, self._shown_memory)  # type: ignore[call-arg,arg-type]
        fields = [frozen(field[rows]) for field in self._fields]
        memory = MappingProxyType({name: frozen(values[rows]) for name, values in self.memory.items()})
        return State(*fields, Sizes(*frozen(self.sizes[rows].T)), memory)  # type: ignore[call-arg,arg-type]

    def twists(self) -> np.ndarray:
        """(N, 15, 6) each link's angular then linear velocity about the centre of mass, from the next step on."""
        return self.batch.bind("cvel")[:, 1:]

    def fetch(self, rows: Rows = ALL) -> None:
        """Bring the arrays of an earlier `state()` up to date, which on the CPU they always are."""

    def compute(self, function: Callable[..., Any], rows: Rows, *arguments: Any) -> Any:
        """The numpy arrays that `function(state, *arguments)` gives for `rows`, which have just stepped."""
        return function(self.state(rows), *arguments)

    def compute_in_place(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The same for every row as the last step left it, in the simulator's own arrays and on its device."""
        return function(self.state(), *arguments)

    def _require_pool(self) -> None:
        """A fork copies no threads, so the batch would wait for them for ever."""
        if self._pool_owner and self._pool_owner != os.getpid():
            raise RuntimeError(
                "This environment's threads stayed in the process that it was forked from:"
                " make it in this process, use a copy.deepcopy of it, or give it threads=1"
            )

    def _forward(self, rows: np.ndarray) -> None:
        self._require_pool()
        self.batch.forward(rows, _CURRENT)

    def set_bodies(self, rows: Sequence[int], bodies: Sequence[Body]) -> None:
        """Swap bodies, keeping the state."""
        self._require_pool()
        for row, body in zip(rows, bodies, strict=True):
            self.bodies[row] = body
            self.sizes[row] = body.sizes
        if rows:
            self.batch.set_models([body.model for body in self.bodies])

    def place(self, rows: np.ndarray, qpos: np.ndarray, qvel: np.ndarray | float = 0.0) -> None:
        """Start afresh at `qpos` (n, 35), with the servos holding that pose."""
        self.batch.state[rows] = 0.0
        self._qpos[rows], self._qvel[rows] = qpos, qvel
        self.target[rows] = self.previous_target[rows] = qpos[:, 7:]
        self._forward(rows)

    def carry(self, rows: np.ndarray, ground_position: np.ndarray, yaw: np.ndarray) -> None:
        """Move the pelvises over (n, 2) points and turn the bodies by `yaw` (n,), without disturbing their motion."""
        w, x, y, z = self.qpos[rows, 3:7].T
        cos, sin = np.cos(yaw / 2), np.sin(yaw / 2)
        self.qpos[rows, :2] = ground_position
        self.qpos[rows, 3:7] = np.stack([cos * w - sin * z, cos * x - sin * y, cos * y + sin * x, cos * z + sin * w], 1)
        velocity = (self.qvel[rows, 0] + 1j * self.qvel[rows, 1]) * np.exp(1j * yaw)
        self.qvel[rows, 0], self.qvel[rows, 1] = velocity.real, velocity.imag
        self._forward(rows)

    def drop(self, rows: np.ndarray) -> None:
        """Let the bodies fall from just above the ground until they are at rest."""
        lowest = self._lowest_points(rows)
        self._qpos[rows, 2] -= lowest
        moving = rows
        for check in range(_SETTLE_SECONDS * _SETTLE_CHECKS_A_SECOND):
            self.batch.step(moving, CONTROL_HZ * self._substeps // _SETTLE_CHECKS_A_SECOND, _NO_STAGE)
            speed = np.abs(self._qvel[moving]).max(axis=1)
            # A body balanced on an edge is slow too, but not for long: give it time to topple.
            moving = moving if check < 3 else moving[speed > _AT_REST]
            if not len(moving):
                break
        self._qvel[rows] = 0.0
        self._forward(rows)

    def _lowest_points(self, rows: np.ndarray) -> np.ndarray:
        state = self.state(rows)
        models = [self.bodies[row].model for row in rows]
        link = models[0].geom_bodyid[1:] - 1
        up = state.link_rotation[:, link, 2]
        centre = np.vecdot(up, np.array([model.geom_pos[1:] for model in models])) + state.link_position[:, link, 2]
        return (centre - np.array([model.geom_rbound[1:] for model in models])).min(axis=1)

    def step(self, rows: Rows, target: np.ndarray, meanwhile: Work = None) -> np.ndarray:
        """Hold PD targets (n, 28) for one control step, and say which simulations diverged: (n,) bool.

        One that diverged is put back as it was before the step. `meanwhile` is called once, on MJX while the
        device works, and may restart other rows.
        """
        self._require_pool()
        before = self._qpos[rows].copy(), self._qvel[rows].copy()
        self._aim(rows, target)
        raised = False
        try:
            self.batch.step(None if isinstance(rows, slice) else rows, self._substeps, _CURRENT)
        except SimulationError:
            raised = True
        qvel = self._qvel[rows]
        diverged = ~(np.vecdot(qvel, qvel) < RUNAWAY_SPEED_SQUARED)
        if raised or np.count_nonzero(self.batch.warning) or np.count_nonzero(diverged):
            diverged |= (self.batch.status[rows] != 0) | self.batch.warning[rows].any(axis=(1, 2))
            self.batch.warning[:] = 0
            lost = np.arange(len(self.bodies))[rows][diverged]
            qpos, qvel = (np.nan_to_num(values[diverged]).clip(-1e3, 1e3) for values in before)
            self.place(lost, qpos, qvel)
        if meanwhile:
            meanwhile()
        return diverged

    def _aim(self, rows: Rows, target: np.ndarray) -> None:
        self.previous_target[rows] = self.target[rows]
        self.target[rows] = target

    def read(self, row: int, data: mujoco.MjData) -> None:
        """Copy one simulation into `data`, with every derived field current."""
        self.fetch()
        self.batch.get_data(row, data)
        mujoco.mj_forward(self.bodies[row].model, data)
