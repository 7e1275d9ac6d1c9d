"""One control step on MJX, as pure functions of a batch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np
from jax import numpy as jnp
from mujoco import mjx

from shapegym.body.anatomy import LINKS, SUBSTEPS
from shapegym.body.shape import BodyShape
from shapegym.sim.cpu import RUNAWAY_SPEED_SQUARED
from shapegym.sim.mjx.discrete import at_end_of_step
from shapegym.sim.mjx.model import FLOOR, compile_model, with_body
from shapegym.sim.state import Array

# Under JAX every simulation pays for all of these. With fewer, bodies on the ground part from MuJoCo's.
NEWTON_STEPS, _LINE_SEARCH_STEPS = 8, 4
_WARP_CONTACTS, _WARP_CONSTRAINTS = 48, 192  # room for each simulation


class Coordinates(NamedTuple):
    """What one step hands to the next."""

    qpos: Array
    qvel: Array
    qacc_warmstart: Array


class Derived(NamedTuple):
    """What follows from `Coordinates`. The fields are `State`'s, but for `twists`: MuJoCo's `cvel` of each link."""

    link_position: Array
    link_rotation: Array
    touching: Array
    com: Array
    com_velocity: Array
    twists: Array


@dataclass(frozen=True)
class Physics:
    """The stepping of `count` simulations. Equal instances share their compiled code."""

    implementation: str
    integrator: str
    device: Any
    count: int

    @cached_property
    def templates(self) -> tuple[mjx.Model, mjx.Data]:
        model, room = compile_model(BodyShape(), self.integrator), {}
        if self.implementation == "jax":
            model.opt.iterations, model.opt.ls_iterations = 1, _LINE_SEARCH_STEPS
            model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_WARMSTART.value  # `_substep` gives the start
            if self.integrator == "discrete":
                model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
                model.opt.disableflags |= mjx.DisableBit.EULERDAMP | mjx.DisableBit.REFSAFE
        else:
            model.opt.disableflags = 0  # they only spare MuJoCo work, and Warp refuses them
            room = {"naconmax": _WARP_CONTACTS * self.count, "njmax": _WARP_CONSTRAINTS}
        where = {"device": self.device, "impl": self.implementation}
        with jax.ensure_compile_time_eval():
            return mjx.put_model(model, **where), mjx.make_data(model, **where, **room)

    def _substep(self, model: mjx.Model, data: mjx.Data) -> mjx.Data:
        """`mjx.step`. For JAX its stages are called one by one, which adds `discrete` and saves two factorisations."""
        if self.implementation == "warp":
            return mjx.step(model, data)
        for stage in (mjx.fwd_position, mjx.fwd_velocity, mjx.fwd_actuation, mjx.fwd_acceleration):
            data = stage(model, data)
        if self.integrator == "discrete":
            data = at_end_of_step(model, data)
        # Without its own warm start the solver begins at `qacc_smooth`, and has no other use for it.
        qacc = jax.lax.fori_loop(
            0,
            NEWTON_STEPS,
            lambda _, qacc: mjx.solve(model, data.replace(qacc_smooth=qacc)).qacc,
            data.qacc_warmstart,
        )
        if self.integrator == "discrete":
            return mjx.euler(model, data.replace(qacc=qacc))
        # Short of convergence the solver's forces can be huge while its acceleration is sound, so integrate that.
        force = mjx.mul_m(model, data, qacc) - data.qfrc_smooth
        # This makes the last factorisation wait for the solver's: two at once can deadlock XLA's CPU threads.
        model = model.replace(dof_damping=model.dof_damping + 0.0 * qacc)
        return mjx.implicit(model, data.replace(qacc=qacc, qfrc_constraint=force))

    def move(self, body: Array, coordinates: Coordinates, target: Array, force: Array) -> Coordinates:
        """One simulation, 1/30 s later. `body` is a `body_row`, and `force` (15, 3) acts on the links."""
        model, blank = with_body(self.templates[0], body), self.templates[1]
        blank = blank.replace(ctrl=target, xfrc_applied=jnp.pad(force, ((1, 0), (0, 3))))

        def substep(_: int, coordinates: Coordinates) -> Coordinates:
            data = self._substep(model, blank.replace(**coordinates._asdict()))
            return Coordinates(data.qpos, data.qvel, data.qacc_warmstart)

        return jax.lax.fori_loop(0, SUBSTEPS[self.integrator], substep, coordinates)

    def derive(self, body: Array, coordinates: Coordinates) -> Derived:
        """Of one simulation."""
        model = with_body(self.templates[0], body)
        data = mjx.com_pos(model, mjx.kinematics(model, self.templates[1].replace(qpos=coordinates.qpos)))
        moved_by = np.eye(model.nbody)
        for link in range(1, model.nbody):
            moved_by[link] += moved_by[model.body_parentid[link]]
        twists = moved_by[1:, model.dof_bodyid] @ (data.cdof * coordinates.qvel[:, None])
        com = data.subtree_com[1]
        velocities = twists[:, 3:] + jnp.cross(twists[:, :3], data.xipos[1:] - com)
        # Whatever can touch the floor is a capsule, with a contact at either end, or a sphere.
        radius, reach = model.geom_size[:, 0], model.geom_size[:, 1] * data.geom_xmat[:, 2, 2]
        depth = radius - data.geom_xpos[:, 2]
        contacts = (depth > reach) * 1.0 + (depth > -reach) * (model.geom_size[:, 1] > 0)
        counted = (model.geom_bodyid == 1 + np.arange(len(LINKS))[:, None]) & (model.geom_contype & FLOOR > 0)
        com_velocity = model.body_mass[1:] @ velocities / model.body_subtreemass[1]
        return Derived(data.xpos[1:], data.xmat[1:], counted @ contacts, com, com_velocity, twists)

    @jax.jit(static_argnums=0)
    def step(
        self, bodies: Array, before: Coordinates, target: Array, force: Array, active: Array
    ) -> tuple[Coordinates, Derived, Array]:
        """Advance the `active` simulations, and say which diverged. Those and the rest stay as they were."""
        # A GPU would otherwise multiply matrices to three digits.
        with jax.default_matmul_precision("highest"):
            after = jax.vmap(self.move)(bodies, before, target, force)
            sound = jnp.vecdot(after.qvel, after.qvel) < RUNAWAY_SPEED_SQUARED
            kept = jax.tree.map(lambda old: jnp.nan_to_num(old).clip(-1e3, 1e3), before)
            coordinates = jax.tree.map(lambda new, old: jnp.where((active & sound)[:, None], new, old), after, kept)
            return coordinates, jax.vmap(self.derive)(bodies, coordinates), ~sound
