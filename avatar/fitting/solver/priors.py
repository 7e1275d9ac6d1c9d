"""What the pose prior says of poses, in the forms that fitting can use: a Gaussian, joint limits, and examples."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.solver.proxy import JOINTS, PLACED
from avatar.runtime.contract import POSE_CODE_SIZE
from avatar.runtime.model import Avatar
from avatar.skeleton import both, mirror_pose

EXAMPLES = 2000
_SPREAD = 1.4  # decoded codes vary less than the captured poses do
_SLACK = 0.1  # radians: how far any joint may stray from the prior's poses
_TAILS = 100.0
_LIMIT_MARGIN, _LIMIT_SOFTNESS = 0.15, 0.08


@dataclass(frozen=True, eq=False)
class Prior:
    examples: np.ndarray  # (EXAMPLES, 69) poses without their root
    mean: np.ndarray  # (69,)
    precision: np.ndarray  # (69, 69)
    limits: np.ndarray  # (2, 69)

    def terms(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The negative log probability (B,) of `states` (B, P), its gradient (B, P) and its Hessian (B, P, P)."""
        poses, coefficients = states[:, JOINTS], states[:, PLACED:]
        pull, excess = (poses - self.mean) @ self.precision, (poses - poses.clip(*self.limits)) / _LIMIT_SOFTNESS
        energies = np.vecdot(pull, poses - self.mean) + np.vecdot(excess, excess)
        # Tails heavier than a Gaussian's let the points prove a pose that is unlike any the prior has seen.
        weights, energies = 1 / (1 + energies[:, None] / _TAILS), _TAILS * np.log1p(energies / _TAILS)
        gradients, diagonals = np.zeros_like(states), np.zeros_like(states)
        gradients[:, JOINTS], gradients[:, PLACED:] = weights * (pull + excess / _LIMIT_SOFTNESS), coefficients
        diagonals[:, JOINTS], diagonals[:, PLACED:] = weights * (excess != 0) / _LIMIT_SOFTNESS**2, 1
        hessians = np.zeros((*states.shape, states.shape[1]))
        hessians[:, JOINTS, JOINTS] = weights[..., None] * self.precision
        np.einsum("bii->bi", hessians)[:] += diagonals
        return (energies + np.vecdot(coefficients, coefficients)) / 2, gradients, hessians


def pose_prior(model: Avatar) -> Prior:
    rng = np.random.default_rng(0)
    codes = rng.standard_normal((EXAMPLES, POSE_CODE_SIZE))
    wide = model.decode_poses(_SPREAD * codes)
    wide = np.concatenate([wide, mirror_pose(wide)])[:, 1:].reshape(2 * EXAMPLES, -1)
    covariance = np.cov(wide, rowvar=False) + _SLACK**2 * np.eye(wide.shape[1])
    limits = np.quantile(wide, [0.0005, 0.9995], axis=0) + np.array([[-_LIMIT_MARGIN], [_LIMIT_MARGIN]])
    examples = model.decode_poses(rng.uniform(0.6, 1.6, (EXAMPLES, 1)) * codes)
    # People stand for a scanner as they seldom do otherwise: straight, with their arms anywhere from down to up.
    lowered = np.linspace(-1.3, 1.45, 12)
    examples[: len(lowered)] = 0
    examples[: len(lowered), both("shoulder"), 2] = np.outer(lowered, [-1, 1])
    return Prior(examples[:, 1:].reshape(EXAMPLES, -1), wide.mean(axis=0), np.linalg.inv(covariance), limits)
