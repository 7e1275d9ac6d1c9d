"""The last steps of a fit: distances come from the field itself, and only their derivatives from the proxy."""

import numpy as np

from avatar.fitting.solver.gauss_newton import RIGID, energy, linearise, newton_steps
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED, moved
from avatar.fitting.solver.shape_map import ShapeMap
from avatar.fitting.solver.terms.field import FieldPoints, field_rows, noise_scale
from avatar.fitting.solver.terms.term import Configuration, Residuals, Term
from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.model import Avatar


def refine(
    model: Avatar, problems: list[Problem], placements: np.ndarray, shape: np.ndarray, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Improve `placements` (F, 75), one for each of `problems`, and the `shape` that they share.

    The shape stays as it is if the problems' proxy has no modes.
    """
    proxy, limits = problems[0].proxy, problems[0].limits
    mapping = ShapeMap(model, proxy) if len(proxy.modes) else None

    def measure(placements: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, list[Configuration], list[Residuals]]:
        coefficients, jacobian = mapping.coefficients(shape) if mapping else (np.zeros(0), np.zeros((0, SHAPE_SIZE)))
        bodies = [Configuration(proxy, np.append(placement, coefficients)[None]) for placement in placements]
        found = [field_rows(model, shape, p.cloud, p.count, body) for p, body in zip(problems, bodies, strict=True)]
        return jacobian, bodies, found

    def terms(found: list[Residuals], scale: float) -> list[list[Term]]:
        return [problem.terms(FieldPoints(rows, scale)) for problem, rows in zip(problems, found, strict=True)]

    placements = limits.clipped(placements)
    jacobian, bodies, found = measure(placements, shape)
    for _ in range(iterations):
        scale = noise_scale(found)
        energies, gradients, hessians = map(
            np.concatenate, zip(*map(linearise, bodies, terms(found, scale)), strict=True)
        )
        # Each frame's placement is eliminated, which leaves a small system in the shape alone: the Schur complement.
        own, pull, coupling = hessians[:, :PLACED, :PLACED], gradients[:, :PLACED], hessians[:, :PLACED, PLACED:]
        stiffness = 1 + RIGID * limits.active(placements, pull)
        follows = np.linalg.solve(own + stiffness[..., None] * np.eye(PLACED), coupling)
        reduced = (hessians[:, PLACED:, PLACED:] - coupling.mT @ follows).sum(axis=0)
        reduced_pull = jacobian.T @ (gradients[:, PLACED:] - (pull[:, None] @ follows)[:, 0]).sum(axis=0) + shape
        change = -np.linalg.solve(jacobian.T @ reduced @ jacobian + 1.3 * np.eye(SHAPE_SIZE), reduced_pull)
        change *= bool(mapping)
        steps = newton_steps(placements, pull + coupling @ (jacobian @ change), own, limits)
        before = energies.sum() + shape @ shape / 2
        for length in (1, 0.4, 0.15):
            trial = moved(placements, length * steps), shape + length * change
            measured = measure(*trial)
            after = np.sum([*map(energy, measured[1], terms(measured[2], scale))]) + trial[1] @ trial[1] / 2
            if (gain := before - after) > 0:
                (placements, shape), (jacobian, bodies, found) = trial, measured
                break
        if gain < 0.3:
            break
    return placements, shape
