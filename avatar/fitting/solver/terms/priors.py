"""The priors on pose and shape. The pose prior is a network, which fitting replaces by a Gaussian and examples."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.solver.limits import ANATOMICAL
from avatar.fitting.solver.proxy import JOINTS, PLACED
from avatar.fitting.solver.terms.term import Configuration, Quadratic
from avatar.runtime.contract import POSE_CODE_SIZE
from avatar.runtime.model import Avatar
from avatar.skeleton import both, mirror_pose

EXAMPLES = 2000
_SPREAD = 1.4  # decoded codes vary less than the captured poses do
_SLACK = 0.1  # radians: how far any joint may stray from the prior's poses
_TAILS = 100.0
_RANGE_MARGIN, _RANGE_SOFTNESS = 0.15, 0.08


@dataclass(frozen=True, eq=False)
class PosePrior:
    """A Gaussian that steepens outside each joint's usual range, with heavy tails. Evidence can outweigh all of it."""

    examples: np.ndarray  # (EXAMPLES, 69) poses without their root
    mean: np.ndarray  # (69,)
    precision: np.ndarray  # (69, 69)
    usual: np.ndarray  # (2, 69) the ends of the range

    def __call__(self, body: Configuration) -> Quadratic:
        poses, shape = body.states[:, JOINTS], body.states.shape
        pull, excess = (poses - self.mean) @ self.precision, (poses - poses.clip(*self.usual)) / _RANGE_SOFTNESS
        energies = np.vecdot(pull, poses - self.mean) + np.vecdot(excess, excess)
        # Tails heavier than a Gaussian's let the points prove a pose that is unlike any the prior has seen.
        weights, energies = 1 / (1 + energies[:, None] / _TAILS), _TAILS * np.log1p(energies / _TAILS)
        gradients, hessians = np.zeros(shape), np.zeros((*shape, shape[1]))
        gradients[:, JOINTS] = weights * (pull + excess / _RANGE_SOFTNESS)
        hessians[:, JOINTS, JOINTS] = weights[..., None] * self.precision
        np.einsum("bii->bi", hessians)[:, JOINTS] += weights * (excess != 0) / _RANGE_SOFTNESS**2
        return Quadratic(energies / 2, gradients, hessians)


def shape_prior(body: Configuration) -> Quadratic:
    """The proxy's shape coefficients are standard normal."""
    own = np.arange(body.states.shape[1]) >= PLACED
    gradients = body.states * own
    hessians = np.broadcast_to(np.diag(own.astype(float)), (*gradients.shape, len(own)))
    return Quadratic(np.vecdot(gradients, gradients) / 2, gradients, hessians)


def pose_prior(model: Avatar) -> PosePrior:
    rng = np.random.default_rng(0)
    codes = rng.standard_normal((EXAMPLES, POSE_CODE_SIZE))
    wide = model.decode_poses(_SPREAD * codes)
    wide = np.concatenate([wide, mirror_pose(wide)])[:, 1:].reshape(2 * EXAMPLES, -1)
    covariance = np.cov(wide, rowvar=False) + _SLACK**2 * np.eye(wide.shape[1])
    usual = np.quantile(wide, [0.0005, 0.9995], axis=0) + np.array([[-_RANGE_MARGIN], [_RANGE_MARGIN]])
    examples = model.decode_poses(rng.uniform(0.6, 1.6, (EXAMPLES, 1)) * codes)
    # People stand for a scanner as they seldom do otherwise: straight, with their arms anywhere from down to up.
    lowered = np.linspace(-1.3, 1.45, 12)
    examples[: len(lowered)] = 0
    examples[: len(lowered), both("shoulder"), 2] = np.outer(lowered, [-1, 1])
    examples = examples[:, 1:].reshape(EXAMPLES, -1).clip(ANATOMICAL.lower, ANATOMICAL.upper)
    return PosePrior(examples, wide.mean(axis=0), np.linalg.inv(covariance), usual)
