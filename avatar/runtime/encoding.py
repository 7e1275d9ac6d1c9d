"""The shape of a body whose T-posed surface and joints are known."""

from collections.abc import Callable

import numpy as np

from avatar.runtime.contract import SKELETON_SIZE, SURFACE_SIZE
from avatar.runtime.interface import BodyModel

_POINTS = 3000


def least_squares(
    residuals: Callable[[np.ndarray], np.ndarray], start: np.ndarray, iterations: int, step: float = 0.03
) -> np.ndarray:
    """The vector that minimises the squared `residuals`, by Gauss-Newton with finite differences of `step`."""
    values, current = np.array(start, dtype=float), residuals(start)
    for _ in range(iterations):
        jacobian = np.array([residuals(values + change) - current for change in step * np.eye(len(values))]).T / step
        direction = np.linalg.lstsq(jacobian, current)[0]
        for share in (1, 0.5, 0.2, 0.05):
            if np.linalg.norm(trial := residuals(values - share * direction)) < np.linalg.norm(current):
                values, current = values - share * direction, trial
                break
        else:
            break
    return values


def encode_body(model: BodyModel, points: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """The skeleton code that best gives `joints`, and with it the surface code that best passes through `points`."""
    if len(points) < SURFACE_SIZE:
        raise ValueError(f"a surface code has {SURFACE_SIZE} numbers, so it needs as many points, not {len(points)}")
    points, joints = np.random.default_rng(0).permutation(points)[:_POINTS] - joints[0], joints - joints[0]
    start = model.encode_skeletons(joints[None])[0]
    # How far the encoder is off says how well this skeleton can be matched at all, and so how hard to try.
    noise = 0.2 * np.abs(model.decode_skeletons(start[None])[0] - joints).mean() + 1e-5
    skeleton = least_squares(
        lambda code: np.append((model.decode_skeletons(code[None])[0] - joints) / noise, code), start[:SKELETON_SIZE], 6
    )
    surface = least_squares(
        lambda code: np.append(model.sdf(points, np.append(skeleton, code)) / 0.001, code), np.zeros(SURFACE_SIZE), 3
    )
    return np.append(skeleton, surface).astype(np.float32)
