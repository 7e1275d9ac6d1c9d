"""The avatar's shape as a proxy's coefficients, and back."""

from dataclasses import dataclass

import numpy as np

from avatar.fitting.solver.proxy import BONE_MODES, Proxy
from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE, SURFACE_SIZE
from avatar.runtime.model import Avatar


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
