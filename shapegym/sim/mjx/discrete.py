"""MuJoCo's `discrete` integrator, which MJX's JAX implementation lacks, for our bodies.

It evaluates every spring and damper at the end of the step. That only changes the problem that the solver is given,
and an Euler step along the solution completes it. This holds for position servos on damped hinges, with one `solref`
and `solimp` for all contacts and limits, and a time constant longer than the step.
"""

import numpy as np
from jax import numpy as jnp
from mujoco import mjx


def at_end_of_step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """`data`, ready for `mjx.solve`, with the inertia, forces and constraints of the discrete step."""
    step, rows = model.opt.timestep, data._impl
    unsaturated = jnp.abs(data.actuator_force) < model.actuator_forcerange[:, 1]
    servo = jnp.pad(model.actuator_gainprm[:, 0] * unsaturated, (6, 0))
    inertia = rows.M + jnp.diag(step * model.dof_damping + step**2 * servo)

    (seconds, ratio), (least, most, width, _, _) = model.geom_solref[0], model.geom_solimp[0]
    depth = jnp.minimum(jnp.abs(rows.efc_pos) / width, 1.0)
    impedance = least + (most - least) * jnp.where(depth < 0.5, 2 * depth**2, 1 - 2 * (1 - depth) ** 2)
    stiffness, damping = impedance / (most * seconds * ratio) ** 2, 2 / (most * seconds)
    gain = 1 + step * damping + step**2 * stiffness

    # A constraint's softness is relative to the inertia that it moves. A contact's rows all go by its first.
    first = np.arange(len(rows.efc_D))
    for address in rows.contact.efc_address[rows.contact.dim == 3]:
        first[address : address + 4] = address
    weights = rows.efc_J[first] ** 2 + 1e-20
    heavier = (weights / jnp.diag(rows.M)).sum(axis=1) / (weights / jnp.diag(inertia)).sum(axis=1)
    return data.tree_replace(
        {
            "qfrc_smooth": data.qfrc_smooth - step * servo * data.qvel,
            "_impl.M": inertia,
            "_impl.efc_D": rows.efc_D * gain * heavier,
            "_impl.efc_aref": (rows.efc_aref - step * stiffness * (rows.efc_J @ data.qvel)) / gain,
        }
    )
