"""One Gauss-Newton step for all frames of a sequence, with a penalty on acceleration."""

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.spatial.transform import Rotation

from avatar.fitting.solver.gauss_newton import RIGID
from avatar.fitting.solver.limits import ANATOMICAL
from avatar.fitting.solver.proxy import PLACED, ROOT, moved

#: Ordinary accelerations of the pelvis's position (m/s^2), of its rotation and of the other joints' (rad/s^2).
_ACCELERATIONS = np.repeat([6.0, 25.0, 35.0], [3, 3, 69])
_SETTLING = 0.3  # seconds in which movement through unseen frames dies away
_CUT = (0.4, 1.2)  # metres or radians from one frame to the next: a cut in the recording, which stays sharp
_DAMPING = 1.0


def sequence_step(
    states: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, fps: float, smoothing: float
) -> np.ndarray:
    """`states` (T, 75) after the step, given each frame's own `gradients` (T, 75) and `hessians` (T, 75, 75).

    A frame is tied only to two on each side, so the system is banded.
    """
    frames, weights = len(states), np.square(smoothing / _ACCELERATIONS)
    path, turns = states.copy(), Rotation.from_rotvec(states[:, ROOT])
    path[:, ROOT] = 0  # the root's turns about the world's axes are added up, which never wraps around
    path[1:, ROOT] = (turns[1:] * turns[:-1].inv()).as_rotvec().cumsum(axis=0)
    seen, leaps = hessians[:, 0, 0] > 0, np.linalg.norm(np.diff(path[:, :6], axis=0).reshape(-1, 2, 3), axis=2)
    joined = ~(seen[1:] & seen[:-1] & (leaps > _CUT).any(axis=1))
    speeds = fps * np.diff(np.eye(frames), axis=0)
    changes = np.vstack([fps * np.diff(speeds, axis=0)[joined[1:] & joined[:-1]], speeds[joined] / _SETTLING])
    roughness = sparse.csr_array(changes.T @ changes)

    bands = np.zeros((2 * PLACED + 1, frames, PLACED))
    rows, columns = np.tril_indices(PLACED)
    bands[rows - columns, :, columns] = hessians[:, rows, columns].T
    pull = gradients + roughness @ path * weights
    bands[0] += _DAMPING + RIGID * ANATOMICAL.active(states, pull)
    for apart in range(min(3, frames)):
        bands[apart * PLACED, : frames - apart] += np.outer(roughness.diagonal(apart), weights)
    steps = -solveh_banded(bands.reshape(len(bands), -1), pull.ravel(), lower=True).reshape(frames, PLACED)
    return ANATOMICAL.clipped(moved(states, steps))
