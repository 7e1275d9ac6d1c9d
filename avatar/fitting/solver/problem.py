"""Gauss-Newton on the proxy, for a batch of states at once.

`sinkhorn_steps` matches body and cloud by optimal transport, which finds its way from far off. `icp_steps` matches
each point to the nearest skin, which is accurate from near by. Energies are negative log probabilities.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from avatar.fitting.inputs.cloud import SKIN_AREA, Cloud
from avatar.fitting.solver.priors import Prior
from avatar.fitting.solver.proxy import PLACED, Posed, Proxy, moved

_COVERED = 256  # proxy points that must each have data near them
_COVERING = 1500  # data points that they are compared with
_COVER_SCALE = 0.03
_HIDDEN = 0.05  # metres added to the distance of skin that faces away from the camera
_SHADOW = 0.05  # how fast the space hidden behind the data widens, for perspective and an uncertain view
_DAMPING = 3.0
_LONGEST_TURN = 0.6  # radians in one step


class Residuals(NamedTuple):
    """Residuals (B, M), each the offset along a direction of the skin at one of the proxy's points."""

    residuals: np.ndarray
    weights: np.ndarray
    nearest: np.ndarray
    at: np.ndarray
    directions: np.ndarray
    energies: np.ndarray

    def join(self, other: "Residuals") -> "Residuals":
        return Residuals(*(np.concatenate(pair, axis=1) for pair in zip(self, other, strict=True)))


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(..., M, N) between `first` (..., M, 3) and `second` (..., N, 3), as one matrix product."""
    ones, others = np.ones_like(first[..., :1]), np.ones_like(second[..., :1])
    left = np.concatenate([first, np.vecdot(first, first)[..., None], ones], axis=-1)
    return left @ np.concatenate([-2 * second, others, np.vecdot(second, second)[..., None]], axis=-1).mT


def robust(
    residuals: np.ndarray, index: np.ndarray, at: np.ndarray, directions: np.ndarray, scale: float, share: float
) -> Residuals:
    """Residuals with Cauchy's loss, each counting for `share` of an independent measurement."""
    squared = np.square(residuals)
    return Residuals(
        residuals, 2 * share / (scale**2 + squared), index, at, directions, share * np.log1p(squared / scale**2)
    )


def normal_equations(proxy: Proxy, states: np.ndarray, posed: Posed, rows: Residuals) -> tuple[np.ndarray, np.ndarray]:
    """The gradients (B, P) and Gauss-Newton Hessians (B, P, P) of `rows`."""
    roots = np.sqrt(rows.weights, dtype=np.float32)
    jacobian = proxy.jacobian(states, posed, rows.nearest, rows.at, rows.directions * roots[..., None])
    return ((rows.residuals * roots)[:, None] @ jacobian)[:, 0], jacobian.mT @ jacobian


def step(gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """Damped Newton steps (B, P), shortened so that no joint turns too far for the linearisation."""
    damping = np.where(np.arange(gradients.shape[1]) < PLACED, _DAMPING, 0.1)
    steps = -np.linalg.solve(hessians + np.diag(damping), gradients[..., None])[..., 0]
    return steps / np.maximum(1, np.abs(steps[:, :PLACED]).max(axis=1, keepdims=True) / _LONGEST_TURN)


@dataclass(frozen=True)
class Problem:
    proxy: Proxy
    prior: Prior
    cloud: Cloud
    count: int = 500  # of the cloud's points that are matched

    def _stepped(self, states: np.ndarray, posed: Posed, rows: Residuals) -> np.ndarray:
        gradients, hessians = normal_equations(self.proxy, states, posed, rows)
        _, pull, stiffness = self.prior.terms(states)
        return moved(states, step(gradients + pull, hessians + stiffness))

    def sinkhorn_steps(self, states: np.ndarray, blurs: tuple[float, ...]) -> np.ndarray:
        """One step for each of `blurs`, the distances in metres over which a point's mass may spread."""
        states, sketch, view = self.proxy.fitted(states), self.cloud.sketch, self.cloud.view
        count, size = len(states), len(self.proxy.points)
        index = np.broadcast_to(np.arange(size).repeat(3), (count, 3 * size))
        axes = np.broadcast_to(np.tile(np.eye(3, dtype=np.float32), (size, 1)), (count, 3 * size, 3))
        demand = np.ones((count, len(sketch), 1), np.float32)
        for blur in blurs:
            posed = self.proxy.pose(states)
            mass = (
                np.ones((count, size), np.float32) if view is None else (0.5 + 2 * posed.normals @ view).clip(0.01, 1)
            )
            mass = (mass * (len(sketch) / mass.sum(axis=1, keepdims=True)))[..., None]
            kernel = squared_distances(posed.points, sketch)
            kernel *= -0.5 / blur**2
            np.exp(np.maximum(kernel, -30, out=kernel), out=kernel)
            for _ in range(4):  # Sinkhorn's scaling, with exponents below 1 so that mass may go unmatched
                supply = mass * (kernel @ demand + 1e-6) ** -0.85
                demand = (kernel.mT @ supply + 1e-6) ** -0.85
            reached = kernel @ demand
            offsets = posed.points - kernel @ (demand * sketch) / reached
            weights = (np.minimum(supply * reached, 2 * mass) * (4 / blur**2)).repeat(3, axis=1)[..., 0]
            rows = Residuals(offsets.reshape(count, -1), weights, index, posed.points.repeat(3, axis=1), axes, weights)
            states = self._stepped(states, posed, rows)
        return states

    def icp_steps(self, states: np.ndarray, scales: tuple[float, ...]) -> np.ndarray:
        """One step for each of `scales`, the distances in metres beyond which a point starts to be ignored."""
        states = self.proxy.fitted(states)
        for scale in scales:
            posed = self.proxy.pose(states)
            states = self._stepped(states, posed, self.matches(posed, scale).join(self.coverage(posed)))
        return states

    def energies(self, states: np.ndarray, scale: float = 0.01) -> np.ndarray:
        """(B,) lower is better."""
        posed = self.proxy.pose(states := self.proxy.fitted(states))
        return self.matches(posed, scale).join(self.coverage(posed)).energies.sum(axis=1) + self.prior.terms(states)[0]

    def matches(self, posed: Posed, scale: float) -> Residuals:
        """From each data point to the nearest skin, which is a small disc around each of the proxy's points."""
        data, view = self.cloud.points[: self.count], self.cloud.view
        costs = np.vecdot(posed.points, posed.points)
        if view is not None:
            costs += _HIDDEN**2 * (-4 * posed.normals @ view).clip(0, 1)
        lifted = np.column_stack([-2 * data, np.ones(len(data), np.float32)])
        skins = np.concatenate([posed.points.mT, costs[:, None]], axis=1)
        index = np.array([(lifted @ skin).argmin(axis=1) for skin in skins])
        at, normals = (values[np.arange(len(index))[:, None], index] for values in posed[:2])
        across = np.vecdot(at - data, normals)[..., None] * normals
        along = at - data - across
        radius = 0.75 * (SKIN_AREA / len(self.proxy.points)) ** 0.5
        beyond = (1 - radius / (np.sqrt(np.vecdot(along, along)) + 1e-9)).clip(0)[..., None]
        offsets = across + beyond * along
        distances = np.sqrt(np.vecdot(offsets, offsets))
        directions = offsets / (distances[..., None] + 1e-9)
        return robust(distances, index, data + offsets, directions, scale, min(1.5, 750 / len(data)))

    def coverage(self, posed: Posed) -> Residuals:
        """From the skin that should have been scanned to the nearest data, beyond the gaps that sampling leaves."""
        data, view = self.cloud.points[:_COVERING], self.cloud.view
        at = posed.points[:, :_COVERED]
        index = np.empty(at.shape[:2], int)
        for skin, nearest in zip(at, index, strict=True):
            squared = squared_distances(skin, data)
            if view is not None:
                squared -= np.square(np.minimum((skin @ view)[:, None] - data @ view, 0))
            squared.argmin(axis=1, out=nearest)
        offsets, seen, gap = at - data[index], np.ones(index.shape, np.float32), self.cloud.gap(_COVERING)
        if view is not None:  # skin may hide at any depth behind the data
            behind = np.maximum(-offsets @ view, 0)
            offsets, gap = offsets + behind[..., None] * view, gap + _SHADOW * behind
            seen = (1 + 3 * posed.normals[:, :_COVERED] @ view).clip(0, 1)
        distances = np.sqrt(np.vecdot(offsets, offsets))
        excess = seen * (distances - gap).clip(0)
        share = 3.0 if view is None else 8.0  # in one view, the outline is all that places a hidden limb
        own = np.broadcast_to(np.arange(at.shape[1]), index.shape)
        rows = robust(excess, own, at, offsets / (distances[..., None] + 1e-9), _COVER_SCALE, share)
        return rows._replace(weights=rows.weights * (excess > 0))
