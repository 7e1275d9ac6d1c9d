"""The terms that fit a proxy to a cloud.

`sinkhorn_steps` matches body and cloud by optimal transport, which finds its way from far off. `icp_steps` matches
each point to the nearest skin, which is accurate from near by.
"""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.inputs.cloud import Cloud
from avatar.fitting.solver.gauss_newton import energy, step
from avatar.fitting.solver.limits import ANATOMICAL, JointLimits
from avatar.fitting.solver.proxy import Proxy
from avatar.fitting.solver.terms.coverage import Coverage
from avatar.fitting.solver.terms.floor import Floor
from avatar.fitting.solver.terms.free_space import FreeSpace
from avatar.fitting.solver.terms.priors import PosePrior, shape_prior
from avatar.fitting.solver.terms.surface import SurfacePoints
from avatar.fitting.solver.terms.term import Configuration, Term
from avatar.fitting.solver.terms.transport import Transport


@dataclass(frozen=True)
class Problem:
    proxy: Proxy
    prior: PosePrior
    cloud: Cloud
    count: int = 500  # of the cloud's points that are matched
    limits: JointLimits = ANATOMICAL

    def terms(self, surface: Term) -> list[Term]:
        """All that is known of one scan, given the term that puts its points on the proxy's `surface` or the field's.

        The shape's prior is not among them, since several scans may share one shape.
        """
        return [surface, self.outline, self.prior, *([] if self.cloud.floor is None else [Floor(self.cloud.floor)])]

    @property
    def outline(self) -> FreeSpace | Coverage:
        """The term that keeps skin from where there are no points."""
        return Coverage(self.cloud) if self.cloud.silhouette is None else FreeSpace(self.cloud.silhouette)

    def surface(self, scale: float) -> SurfacePoints:
        return SurfacePoints(self.cloud, self.count, scale)

    def at(self, states: np.ndarray) -> Configuration:
        """`states` (B, any) of a coarser or finer proxy, on this one."""
        return Configuration(self.proxy, self.proxy.fitted(states))

    def sinkhorn_steps(self, states: np.ndarray, blurs: tuple[float, ...]) -> np.ndarray:
        """One step for each of `blurs`, the distances in metres over which a point's mass may spread."""
        transport = Transport(self.cloud)
        for blur in blurs:
            transport.blur = blur
            states = step(self.at(states), [transport, self.prior, shape_prior], self.limits)
        return states

    def icp_steps(self, states: np.ndarray, scales: tuple[float, ...]) -> np.ndarray:
        """One step for each of `scales`, the distances in metres beyond which a point starts to be ignored."""
        for scale in scales:
            states = step(self.at(states), [*self.terms(self.surface(scale)), shape_prior], self.limits)
        return states

    def energies(self, states: np.ndarray, scale: float = 0.01) -> np.ndarray:
        """(B,) lower is better."""
        return energy(self.at(states), [*self.terms(self.surface(scale)), shape_prior])
