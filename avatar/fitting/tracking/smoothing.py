"""Fitting all frames of a sequence together, with a penalty on acceleration.

Filtering each angle afterwards would pull the body off the points. Here a frame gives way only in the directions
that its own points leave open, and a frame with no points is filled in by its neighbours.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.spatial.transform import Rotation

from avatar.fitting.solver.problem import Problem, normal_equations
from avatar.fitting.solver.proxy import PLACED, ROOT, moved
from avatar.fitting.solver.refine import field_rows, noise_scale, weighed
from avatar.runtime.model import Avatar

#: Ordinary accelerations of the pelvis's position (m/s^2), of its rotation and of the other joints' (rad/s^2).
_ACCELERATIONS = np.repeat([6.0, 25.0, 35.0], [3, 3, 69])
_SETTLING = 0.3  # seconds in which movement through unseen frames dies away
_WINDOW, _OVERLAP = 300, 10  # frames solved at once, and how many more on each side steady them
_CUT = (0.4, 1.2)  # metres or radians from one frame to the next: a cut in the recording, which stays sharp
_DAMPING = 1.0


def smooth(
    model: Avatar,
    shape: np.ndarray,
    problems: Sequence[Problem | None],
    placements: np.ndarray,
    fps: float,
    smoothing: float,
) -> np.ndarray:
    """`placements` (T, 75) after one Gauss-Newton step. A frame whose problem is None has no points."""
    result = np.empty_like(placements)
    for start in range(0, len(placements), _WINDOW):
        window = slice(max(0, start - _OVERLAP), start + _WINDOW + _OVERLAP)
        states = placements[window]
        gradients, hessians = np.zeros_like(states), np.zeros((len(states), PLACED, PLACED))
        for frame, (problem, state) in enumerate(zip(problems[window], states[:, None], strict=True)):
            if problem is not None:
                posed = problem.proxy.pose(state)
                rows = field_rows(model, shape, problem, state[0], posed)
                data = normal_equations(problem.proxy, state, posed, weighed(problem, posed, rows, noise_scale([rows])))
                _, pull, stiffness = problem.prior.terms(state)
                gradients[frame], hessians[frame] = (data[0] + pull)[0], (data[1] + stiffness)[0]
        states = moved(states, _steps(states, gradients, hessians, fps, smoothing))
        result[start : start + _WINDOW] = states[start - window.start :][:_WINDOW]
    return result


def _steps(states: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, fps: float, smoothing: float) -> np.ndarray:
    """(T, 75) Newton steps. A frame is tied only to two on each side, so the system is banded."""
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
    bands[0] += _DAMPING
    for apart in range(min(3, frames)):
        bands[apart * PLACED, : frames - apart] += np.outer(roughness.diagonal(apart), weights)
    pull = gradients + roughness @ path * weights
    return -solveh_banded(bands.reshape(len(bands), -1), pull.ravel(), lower=True).reshape(frames, PLACED)
