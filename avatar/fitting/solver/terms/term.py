"""What the solver asks of a term. Energies are negative log probabilities, so terms add up without further weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from avatar.fitting.solver.proxy import Posed, Proxy


@dataclass(frozen=True, eq=False)
class Configuration:
    """A batch of states (B, P) of a proxy, which is posed once for all terms."""

    proxy: Proxy
    states: np.ndarray

    @cached_property
    def posed(self) -> Posed:
        return self.proxy.pose(self.states)


class Residuals(NamedTuple):
    """Offsets of the skin from where the evidence wants it, each along one direction."""

    residuals: np.ndarray  # (B, M) metres
    weights: np.ndarray  # (B, M) the energy's slope over the residual, as in iteratively reweighted least squares
    nearest: np.ndarray  # (B, M) the proxy's point that moves as this piece of skin does
    at: np.ndarray  # (B, M, 3) where the skin is
    directions: np.ndarray  # (B, M, 3) in which moving it makes the residual grow
    energies: np.ndarray  # (B, M)

    @property
    def energy(self) -> np.ndarray:
        return self.energies.sum(axis=1)


class Quadratic(NamedTuple):
    """An energy with its derivatives by a step from the state; see `proxy.moved`."""

    energy: np.ndarray  # (B,)
    gradient: np.ndarray  # (B, P)
    hessian: np.ndarray  # (B, P, P), positive semi-definite


#: Evidence about where the skin is gives residuals. A term on the state's own numbers gives its derivatives itself.
Term = Callable[[Configuration], Residuals | Quadratic]


def intrusion(offsets: np.ndarray, distances: np.ndarray, at: np.ndarray, scale: float, share: float) -> Residuals:
    """`cauchy` for the proxy's first M points, which are `distances` (B, M) along `offsets` from where they may be.

    Most of the skin is where it may be and needs no derivatives, so as few of those rows are kept as the batch allows.
    """
    index = np.argsort(-distances, axis=1)[:, : max(1, np.count_nonzero(distances, axis=1).max())]
    at, offsets, distances = (values[np.arange(len(at))[:, None], index] for values in (at, offsets, distances))
    directions = offsets / (np.sqrt(np.vecdot(offsets, offsets))[..., None] + 1e-9)
    rows = cauchy(distances, index, at, directions, scale, share)
    return rows._replace(weights=rows.weights * (distances > 0))


def cauchy(
    residuals: np.ndarray,
    nearest: np.ndarray,
    at: np.ndarray,
    directions: np.ndarray,
    scale: float | np.ndarray,
    share: float,
) -> Residuals:
    """Residuals with the energy `share` * log(1 + (residual / `scale`)^2)."""
    squared = np.square(residuals)
    return Residuals(
        residuals, 2 * share / (scale**2 + squared), nearest, at, directions, share * np.log1p(squared / scale**2)
    )
