"""Simulations on MuJoCo's thread pool, each with a body of its own."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from avatar.support.cores import usable_cores
from shapegym.body.anatomy import CONTROL_HZ, JOINTS
from shapegym.body.model import Body, Sizes
from shapegym.sim.dynamics import NOMINAL, Factors, scaled
from shapegym.sim.layout import Layout, contact_span, sensor_span
from shapegym.sim.replay import replayed
from shapegym.sim.scene import Scene, Scenery
from shapegym.sim.state import Ground, Prop, Push, State, frozen, lasting_members

Rows = np.ndarray | slice
ALL = slice(None)
Work = Callable[[], None] | None

_CURRENT = mujoco.mjtStage.mjSTAGE_VEL.value
_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value
# An MjData for each simulation saves recomputing kinematics, until they no longer fit in the cache.
_MOST_PERSISTENT = 64
RUNAWAY_SPEED_SQUARED = 1e7
_AT_REST, _SETTLE_CHECKS_A_SECOND, _SETTLE_SECONDS = 0.15, 10, 4


def any_of(flags: np.ndarray) -> bool:
    """`flags.any()` for booleans. On a few it is ten times as fast, which a single environment's step notices."""
    return True in flags.tobytes()


def all_of(flags: np.ndarray) -> bool:
    return False not in flags.tobytes()


def _keep_warnings_out_of_files() -> None:
    """MuJoCo appends warnings to a file in the working folder by default; divergence is reported in `info`."""
    config = mujoco.MjLogConfig.get()
    if config.logto_file and config.logfile == "MUJOCO_LOG.TXT":
        config.logto_file = False
        config.set()


class Simulations:
    """The physics of a batch. Methods take `rows`: an array of simulation indices, or `ALL`.

    `qpos` and `qvel` may be written to. Ask for them anew after each step, which MJX relies on.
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
        self._no_warnings = bytes(self.batch.warning.nbytes)
        self.sizes = np.array([body.sizes for body in bodies])
        self.previous_target = np.zeros((count, len(JOINTS)))
        self.goal = np.zeros((count, 3))
        self.steps = np.zeros(count, dtype=int)  # which whoever runs the episodes counts
        self.factors = [NOMINAL] * count
        self.all_sizes = Sizes(*frozen(self.sizes.T))
        self._scenes = [body for body in bodies if isinstance(body, Scene)]  # as given, before any `factors`
        self.has_scenes = bool(self._scenes)
        self._pushed = False
        self._bind(bodies[0].model)
        self.keep({})

    def _bind(self, model: mujoco.MjModel) -> None:
        bind, self.layout = self.batch.bind, Layout.of(model)
        links, sensors = self.layout.links, bind("sensordata")
        self._positions, self._rotations = bind("xpos"), bind("xmat").reshape(len(sensors), -1, 3, 3)
        self._qpos, self._qvel = bind("qpos")[:, self.layout.qpos], bind("qvel")[:, self.layout.qvel]
        self.target, self._force = bind("ctrl"), bind("xfrc_applied")[:, links, :3]
        self._link_masses = np.array([body.model.body_mass[links] for body in self.bodies])
        self._arrays = {
            "qpos": self._qpos,
            "qvel": self._qvel,
            "link_position": self._positions[:, links],
            "link_rotation": self._rotations[:, links],
            "touching": sensors[:, contact_span(model, "floor")],
            "com": bind("subtree_com")[:, links.start],
            "com_velocity": sensors[:, sensor_span(model, "com_velocity")],
            "target": self.target,
            "previous_target": self.previous_target,
            "goal": self.goal,
            "steps": self.steps,
        }
        self._props = {
            name: Prop(
                self._positions[:, at.body],
                self._rotations[:, at.body],
                sensors[:, at.velocity],
                sensors[:, at.angular_velocity],
                sensors[:, at.touching],
                sensors[:, at.on_ground.start],
            )
            for name, at in self.layout.props.items()
        }

    def keep(self, memory: dict[str, np.ndarray], ground: Ground | None = None) -> None:
        """Make these (N, ...) arrays the `memory`, to be written in place, which `state` shows with `ground`."""
        self.memory, self._ground = memory, ground
        self._whole = lasting_members(State(**self._fields(ALL)))
        self._replays: dict[tuple, Callable[[], Any]] = {}

    def _fields(self, rows: Rows) -> dict[str, Any]:
        """Those of a `State`: read-only views of all the rows, or copies of some."""
        props = {name: Prop(*(frozen(each[rows]) for each in prop)) for name, prop in self._props.items()}
        scenes = self._scenes
        return {name: frozen(array[rows]) for name, array in self._arrays.items()} | {
            "body": Sizes(*frozen(self.sizes[rows].T)),
            "memory": MappingProxyType({name: frozen(values[rows]) for name, values in self.memory.items()}),
            "props": MappingProxyType(props),
            "scenes": scenes if isinstance(rows, slice) or not scenes else [scenes[row] for row in rows],
            "ground": self._ground,
        }

    @property
    def qpos(self) -> np.ndarray:
        return self._lend(self._qpos)

    @property
    def qvel(self) -> np.ndarray:
        return self._lend(self._qvel)

    def _lend(self, array: np.ndarray) -> np.ndarray:
        return array

    def __getstate__(self) -> tuple:
        # A Batch does not pickle, but its state rows and models determine it.
        return self.bodies, self.factors, self.threads, self.memory, self._ground, self.save()

    def __setstate__(self, stored: tuple) -> None:
        bodies, factors, threads, memory, ground, saved = stored
        Simulations.__init__(self, bodies, threads)
        self.factors = factors
        self.keep(memory, ground)
        self.restore(saved)

    def _carried(self) -> dict[str, np.ndarray]:
        """The arrays that, with the models, decide every later step."""
        own = {"mujoco": self.batch.state, "previous_target": self.previous_target, "goal": self.goal}
        return own | {"steps": self.steps} | {f"memory/{name}": values for name, values in self.memory.items()}

    def save(self) -> dict[str, np.ndarray]:
        """Copies, for `restore` on the same bodies."""
        self.fetch()
        return {name: array.copy() for name, array in self._carried().items()}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        for name, array in self._carried().items():
            array[:] = saved[name]
        self._pushed = bool(self._force.any())
        self._forward(np.arange(len(self.bodies)))

    def state(self, rows: Rows = ALL) -> State:
        state = object.__new__(State)  # a frozen dataclass's own constructor takes 1% of a single simulation's step
        state.__dict__.update(self._whole if isinstance(rows, slice) else self._fields(rows))
        return state

    def twists(self) -> np.ndarray:
        """(N, 15, 6) each link's angular then linear velocity about the centre of mass, from the next step on."""
        return self.batch.bind("cvel")[:, self.layout.links]

    def scenery(self, row: int) -> Scenery | None:
        """Where one simulation's props are now, if it has a scene."""
        if not self.has_scenes:
            return None
        return Scenery(self._scenes[row], self._positions[row].copy(), self._rotations[row].copy())

    def fetch(self, rows: Rows = ALL) -> None:
        """Bring the arrays of an earlier `state()` up to date, which on the CPU they always are."""

    def compute(self, function: Callable[..., Any], rows: Rows, *arguments: Any) -> Any:
        """The numpy arrays that `function(state, *arguments)` gives for `rows`, which have just stepped."""
        return function(self.state(rows), *arguments)

    def replay(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`compute` for a batch of one without a scene, by the rules of `replayed`. `function` is known by its name."""
        if (key := (function.__name__, arguments)) not in self._replays:
            self._replays[key] = replayed(lambda **fields: function(State(**fields), *arguments), **self._fields(ALL))
        return self._replays[key]()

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

    def set_bodies(self, rows: Sequence[int], bodies: Sequence[Body], factors: Sequence[Factors] = ()) -> None:
        """Swap bodies, keeping the state. Their models are scaled by `factors`, if given."""
        self._require_pool()
        for row, body, each in zip(rows, bodies, factors or [NOMINAL] * len(rows), strict=True):
            model = scaled(body.model, each, self.layout)
            self.factors[row] = each
            if isinstance(body, Scene):
                self._scenes[row] = body
            self._give(row, body if model is body.model else replace(body, model=model))
        if rows:
            self.batch.set_models([body.model for body in self.bodies])

    def set_model(self, row: int, model: mujoco.MjModel) -> None:
        """Run one simulation on a copy of its model."""
        self._give(row, replace(self.bodies[row], model=model))
        self.batch.set_models([body.model for body in self.bodies])

    def _give(self, row: int, body: Body) -> None:
        self.bodies[row], self.sizes[row] = body, body.sizes
        self._link_masses[row] = body.model.body_mass[self.layout.links]

    def place(
        self,
        rows: np.ndarray,
        qpos: np.ndarray,
        qvel: np.ndarray | float = 0.0,
        props: Mapping[str, np.ndarray] = MappingProxyType({}),
    ) -> None:
        """Start afresh at `qpos` (n, 35), with the servos holding that pose.

        Props are at rest: at their poses (n, 7) in `props`, or else where the scene put them.
        """
        if self.has_scenes:
            self.batch.reset(rows, stage=_NO_STAGE)
            for name, pose in props.items():
                self.batch.bind("qpos")[rows, self.layout.props[name].qpos] = pose
        else:
            self.batch.state[rows] = 0.0
        self._qpos[rows], self._qvel[rows] = qpos, qvel
        self.target[rows] = self.previous_target[rows] = qpos[:, -len(JOINTS) :]
        self._forward(rows)

    def push(self, rows: Rows, push: Push) -> None:
        """Add an outside force to the next step of `rows`."""
        masses, force, acceleration = self._link_masses[rows], self._lend(self._force), np.asarray(push.acceleration)
        if push.link is None:
            force[rows] += masses[..., None] * acceleration[:, None]
        else:
            force[rows, push.link] += masses.sum(axis=1, keepdims=True) * acceleration
        self._pushed = True

    def _end_pushes(self, rows: Rows) -> None:
        self._lend(self._force)[rows] = 0.0
        self._pushed = bool(self._force.any())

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
        links, owners = self.layout.links, models[0].geom_bodyid
        geoms = np.flatnonzero((links.start <= owners) & (owners < links.stop))
        link, offsets = owners[geoms] - links.start, np.array([model.geom_pos[geoms] for model in models])
        centres = np.vecdot(state.link_rotation[:, link], offsets[:, :, None]) + state.link_position[:, link]
        return (state.height_of(centres) - np.array([model.geom_rbound[geoms] for model in models])).min(axis=1)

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
        if self._pushed:
            self._end_pushes(rows)
        qvel = self._qvel[rows]
        diverged = ~(np.vecdot(qvel, qvel) < RUNAWAY_SPEED_SQUARED)
        if raised or self.batch.warning.tobytes() != self._no_warnings or any_of(diverged):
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
