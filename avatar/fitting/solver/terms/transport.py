"""Body and cloud matched by optimal transport, which finds its way from further off than nearest points do."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.inputs.cloud import Cloud
from avatar.fitting.solver.distances import squared_distances
from avatar.fitting.solver.terms.term import Configuration, Residuals


@dataclass
class Transport:
    """From each of the proxy's points to the mean of the points that its mass goes to.

    Each call takes Sinkhorn's iteration up where the last left it, so one Transport serves one batch of states.
    """

    cloud: Cloud
    blur: float = 0.1  # metres over which a point's mass may spread
    demand: np.ndarray | None = None  # (B, N, 1) Sinkhorn's scaling of the cloud's sketch

    def __call__(self, body: Configuration) -> Residuals:
        sketch, view, posed = self.cloud.sketch, self.cloud.view, body.posed
        count, size = posed.points.shape[:2]
        mass = np.ones((count, size), np.float32) if view is None else (0.5 + 2 * posed.normals @ view).clip(0.01, 1)
        mass[self.cloud.hidden(posed.points)] = 0.01
        mass = (mass * (len(sketch) / mass.sum(axis=1, keepdims=True)))[..., None]
        kernel = squared_distances(posed.points, sketch)
        kernel *= -0.5 / self.blur**2
        np.exp(np.maximum(kernel, -30, out=kernel), out=kernel)
        demand = np.ones((count, len(sketch), 1), np.float32) if self.demand is None else self.demand
        for _ in range(4):  # exponents below 1 let mass go unmatched
            supply = mass * (kernel @ demand + 1e-6) ** -0.85
            demand = (kernel.mT @ supply + 1e-6) ** -0.85
        self.demand, reached = demand, kernel @ demand
        offsets = (posed.points - kernel @ (demand * sketch) / reached).reshape(count, -1)
        weights = (np.minimum(supply * reached, 2 * mass) * (4 / self.blur**2)).repeat(3, axis=1)[..., 0]
        index = np.broadcast_to(np.arange(size).repeat(3), offsets.shape)
        axes = np.broadcast_to(np.tile(np.eye(3, dtype=np.float32), (size, 1)), (*offsets.shape, 3))
        return Residuals(offsets, weights, index, posed.points.repeat(3, axis=1), axes, weights * offsets**2 / 2)
