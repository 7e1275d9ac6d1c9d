"""Minimising the sum of a list of terms within joint limits, for a batch of states at once."""

from collections.abc import Sequence

import numpy as np

from avatar.fitting.solver.limits import ANATOMICAL, JointLimits
from avatar.fitting.solver.proxy import PLACED, moved
from avatar.fitting.solver.terms.term import Configuration, Quadratic, Residuals, Term

#: The curvature that holds a number still, far above any that evidence gives.
RIGID = 1e12
_DAMPING = 3.0
_LONGEST_TURN = 0.6  # radians in one step
_PASSES = 3  # of the active-set method


def energy(body: Configuration, terms: Sequence[Term]) -> np.ndarray:
    """(B,) the sum of `terms`. Lower is better."""
    return np.sum([term(body).energy for term in terms], axis=0)


def linearise(body: Configuration, terms: Sequence[Term]) -> Quadratic:
    """The sum of `terms`, with its gradient and its Gauss-Newton Hessian."""
    values = [term(body) for term in terms]
    parts = [value for value in values if isinstance(value, Quadratic)]
    if evidence := [value for value in values if isinstance(value, Residuals)]:
        rows = Residuals(*(np.concatenate(columns, axis=1) for columns in zip(*evidence, strict=True)))
        roots = np.sqrt(rows.weights, dtype=np.float32)
        directions = rows.directions * roots[..., None]
        jacobian = body.proxy.jacobian(body.states, body.posed, rows.nearest, rows.at, directions)
        parts.append(
            Quadratic(rows.energy, ((rows.residuals * roots)[:, None] @ jacobian)[:, 0], jacobian.mT @ jacobian)
        )
    return Quadratic(*(sum(others, first) for first, *others in zip(*parts, strict=True)))


def step(body: Configuration, terms: Sequence[Term], limits: JointLimits = ANATOMICAL) -> np.ndarray:
    """(B, P) the states after one Gauss-Newton step on `terms`. They are within `limits`, wherever they began."""
    _, gradients, hessians = linearise(body, terms)
    return limits.clipped(moved(body.states, newton_steps(body.states, gradients, hessians, limits)))


def newton_steps(states: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, limits: JointLimits) -> np.ndarray:
    """Damped Newton steps (B, P), shortened so that no joint turns too far for the linearisation.

    A joint that would pass its limit stops there, and the others are solved for again, so that they make up for it.
    """
    damping = np.where(np.arange(states.shape[1]) < PLACED, _DAMPING, 0.1)
    held, steps, rows = limits.active(states, gradients), np.zeros(states.shape), np.arange(len(states))
    for _ in range(_PASSES):
        systems, stiffness = hessians[rows].astype(float, copy=False), RIGID * held[rows]
        np.einsum("bii->bi", systems)[:] += damping + stiffness
        free = np.linalg.solve(systems, (stiffness * steps[rows] - gradients[rows])[..., None])[..., 0]
        free /= np.maximum(1, np.abs(free[:, :PLACED]).max(axis=1, keepdims=True) / _LONGEST_TURN)
        steps[rows] = limits.clipped(states[rows] + free) - states[rows]
        stopped = np.abs(steps[rows] - free) > 0.02
        held[rows] |= stopped
        if not len(rows := rows[stopped.any(axis=1)]):
            break
    return steps
