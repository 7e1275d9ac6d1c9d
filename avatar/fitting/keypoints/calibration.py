"""What all frames of a sequence share: the shape, and each landmark's offset on the body."""

import numpy as np

from avatar.fitting.keypoints.term import Observed
from avatar.fitting.solver.gauss_newton import RIGID, linearise, newton_steps
from avatar.fitting.solver.limits import ANATOMICAL
from avatar.fitting.solver.proxy import PLACED, Proxy, moved
from avatar.fitting.solver.terms.priors import PosePrior
from avatar.fitting.solver.terms.term import Configuration

_INDEPENDENT = 8  # more frames than this mostly repeat each other's errors


def calibrate(proxy: Proxy, prior: PosePrior, observed: Observed, states: np.ndarray, iterations: int) -> np.ndarray:
    """`states` (F, P) of the frames of `observed`, improved together. They share their coefficients."""
    for _ in range(iterations):
        own, pull, coupling, precision, gradient = _eliminated(proxy, prior, observed, states)
        change = -np.linalg.solve(precision, gradient)
        steps = newton_steps(states[:, :PLACED], pull + coupling @ change, own, ANATOMICAL)
        states = moved(states, np.hstack([steps, np.tile(change, (len(states), 1))]))
    return states


def shared_precision(proxy: Proxy, prior: PosePrior, observed: Observed, states: np.ndarray) -> np.ndarray:
    """(K, K) the inverse covariance of the coefficients that `states` (F, P) share, by Laplace's approximation."""
    return _eliminated(proxy, prior, observed, states)[3]


def _eliminated(proxy: Proxy, prior: PosePrior, observed: Observed, states: np.ndarray) -> tuple[np.ndarray, ...]:
    """The placements' Hessians, gradients and coupling to the coefficients; then the coefficients' Hessian and gradient
    once every placement is eliminated, which is the Schur complement."""
    share = min(1, _INDEPENDENT / len(states))
    _, gradients, hessians = linearise(Configuration(proxy, states), [observed, prior])
    own, pull, coupling = hessians[:, :PLACED, :PLACED], gradients[:, :PLACED], hessians[:, :PLACED, PLACED:]
    stiffness = 1 + RIGID * ANATOMICAL.active(states[:, :PLACED], pull)
    follows = np.linalg.solve(own + stiffness[..., None] * np.eye(PLACED), coupling)
    reduced = share * (hessians[:, PLACED:, PLACED:] - coupling.mT @ follows).sum(axis=0)
    reduced_pull = share * (gradients[:, PLACED:] - (pull[:, None] @ follows)[:, 0]).sum(axis=0)
    return own, pull, coupling, reduced + np.eye(len(reduced)), reduced_pull + states[0, PLACED:]
