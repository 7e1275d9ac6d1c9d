"""The last steps of a fit: distances come from the field itself, and only their derivatives from the proxy."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from avatar.fitting.solver.problem import Problem, Residuals, normal_equations, robust, step
from avatar.fitting.solver.proxy import BONE_MODES, PLACED, Posed, Proxy, moved
from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE, SURFACE_SIZE
from avatar.runtime.model import Avatar
from avatar.skeleton import unit

_INDEPENDENT = 1000  # more points than this mostly repeat each other's errors
_SCALES = (0.003, 0.04)
_BURIED = 0.005
_NUDGES = 0.0005 * np.eye(4, 3, -1, np.float32)


@dataclass(frozen=True, eq=False)
class ShapeMap:
    """Between the avatar's shape and the coefficients of a proxy from `shaped_proxy`."""

    model: Avatar
    proxy: Proxy

    def coefficients(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(K,) of `shape`, and their derivatives (K, 96)."""
        change = 0.05
        codes = shape[:SKELETON_SIZE] + change * np.eye(SKELETON_SIZE + 1, SKELETON_SIZE, -1)
        modes = self.proxy.joint_modes[np.argsort(self.proxy.modes)[:BONE_MODES]].reshape(BONE_MODES, -1)
        offsets = (self.model.decode_skeletons(codes) - self.proxy.joints).reshape(len(codes), -1)
        amounts = offsets @ modes.T / np.square(modes).sum(axis=1)
        jacobian = np.zeros((BONE_MODES + SURFACE_SIZE, SHAPE_SIZE))
        jacobian[:BONE_MODES, :SKELETON_SIZE] = (amounts[1:] - amounts[0]).T / change
        jacobian[BONE_MODES:, SKELETON_SIZE:] = np.eye(SURFACE_SIZE)
        return np.append(amounts[0], shape[SKELETON_SIZE:])[self.proxy.modes], jacobian[self.proxy.modes]

    def state(self, placement: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """(P,) the proxy's state for a `placement` (75,) of `shape`. A proxy with no modes needs only the first."""
        return np.append(placement, self.coefficients(shape)[0] if len(self.proxy.modes) else [])

    def shape(self, coefficients: np.ndarray) -> np.ndarray:
        """(96,) the likeliest shape with about these `coefficients` (K,)."""
        shape = np.zeros(SHAPE_SIZE)
        weights = np.square(self.proxy.point_modes).sum(axis=2).mean(axis=1)[:, None] / 0.0005**2
        for _ in range(5):
            current, jacobian = self.coefficients(shape)
            pull = (weights * jacobian).T @ (current - coefficients) + shape
            shape -= np.linalg.solve((weights * jacobian).T @ jacobian + np.eye(SHAPE_SIZE), pull)
        return shape


def refine(
    model: Avatar, problems: list[Problem], placements: np.ndarray, shape: np.ndarray, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """Improve `placements` (F, 75), one for each of `problems`, and the `shape` that they share.

    The shape stays as it is if the problems' proxy has no modes.
    """
    proxy, prior = problems[0].proxy, problems[0].prior
    mapping = ShapeMap(model, proxy) if len(proxy.modes) else None

    def measure(
        placements: np.ndarray, shape: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[Posed], list[Residuals]]:
        coefficients, jacobian = mapping.coefficients(shape) if mapping else (np.zeros(0), np.zeros((0, SHAPE_SIZE)))
        states = np.hstack([placements, np.tile(coefficients, (len(placements), 1))])
        posed = [proxy.pose(state[None]) for state in states]
        return states, jacobian, posed, [*map(partial(field_rows, model, shape), problems, placements, posed)]

    def energy(placements: np.ndarray, shape: np.ndarray, found: list[Residuals]) -> float:
        return sum(rows.energies.sum() for rows in found) + prior.terms(placements)[0].sum() + shape @ shape / 2

    states, jacobian, posed, found = measure(placements, shape)
    for _ in range(iterations):
        weigh = partial(weighed, scale=noise_scale(found))
        current = [*map(weigh, problems, posed, found)]
        pairs = [normal_equations(proxy, s[None], p, r) for s, p, r in zip(states, posed, current, strict=True)]
        gradients, hessians = (np.concatenate(values).astype(float) for values in zip(*pairs, strict=True))
        _, pull, stiffness = prior.terms(placements)
        # Each frame's placement is eliminated, which leaves a small system in the shape alone.
        own, pull = hessians[:, :PLACED, :PLACED] + stiffness, gradients[:, :PLACED] + pull
        coupling = hessians[:, :PLACED, PLACED:]
        follows = np.linalg.solve(own + np.eye(PLACED), coupling)
        reduced = (hessians[:, PLACED:, PLACED:] - coupling.mT @ follows).sum(axis=0)
        reduced_pull = jacobian.T @ (gradients[:, PLACED:] - (pull[:, None] @ follows)[:, 0]).sum(axis=0) + shape
        change = -np.linalg.solve(jacobian.T @ reduced @ jacobian + 1.3 * np.eye(SHAPE_SIZE), reduced_pull) * bool(
            mapping
        )
        steps, before = step(pull + coupling @ (jacobian @ change), own), energy(placements, shape, current)
        for length in (1, 0.4, 0.15):
            trial = moved(placements, length * steps), shape + length * change
            measured = measure(*trial)
            if (gain := before - energy(*trial, [*map(weigh, problems, *measured[2:])])) > 0:
                (placements, shape), (states, jacobian, posed, found) = trial, measured
                break
        if gain < 0.3:
            break
    return placements, shape


def field_rows(model: Avatar, shape: np.ndarray, problem: Problem, placement: np.ndarray, posed: Posed) -> Residuals:
    """The proxy's matches, corrected by the field except where it has no surface: where limbs sink into the body."""
    data, rows = problem.cloud.points[: problem.count], problem.matches(posed, 1.0)
    body = shape, placement[3:].reshape(-1, 3), placement[:3]
    samples = model.sdf((data[:, None] + _NUDGES).reshape(-1, 3), *body).reshape(-1, 4)
    distances, normals = samples[:, 0], unit(samples[:, 1:] - samples[:, :1])
    exact = -distances < rows.residuals[0] + _BURIED
    return rows._replace(
        residuals=np.where(exact, -distances, rows.residuals),
        at=np.where(exact[:, None], data - distances[:, None] * normals, rows.at),
        directions=np.where(exact[:, None], normals, rows.directions),
    )


def noise_scale(found: list[Residuals]) -> float:
    """The distance beyond which a point starts to be ignored, judged from all of them."""
    return float(np.clip(3.5 * np.median(np.abs(np.hstack([rows.residuals for rows in found]))), *_SCALES))


def weighed(problem: Problem, posed: Posed, rows: Residuals, scale: float) -> Residuals:
    """The `rows` from `field_rows` with their weights, and the rows that keep unscanned skin near the data."""
    share = 2.5 * min(1, _INDEPENDENT / rows.nearest.shape[1])
    return robust(rows.residuals, rows.nearest, rows.at, rows.directions, scale, share).join(problem.coverage(posed))
