"""Fitting all frames of a sequence together, with a penalty on acceleration.

Filtering each angle afterwards would pull the body off the points. Here a frame gives way only in the directions
that its own points leave open, and a frame with no points is filled in by its neighbours.
"""

from collections.abc import Sequence

import numpy as np

from avatar.fitting.solver.gauss_newton import linearise
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED
from avatar.fitting.solver.sequence import sequence_step
from avatar.fitting.solver.terms.field import FieldPoints, field_rows, noise_scale
from avatar.runtime.model import Avatar

_WINDOW, _OVERLAP = 300, 10  # frames solved at once, and how many more on each side steady them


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
                body, surface = problem.at(state), problem.surface(0.01)
                if problem.proxy.dressed:  # the field knows only the skin
                    terms = problem.terms(surface)
                else:
                    rows = field_rows(model, shape, problem.cloud, problem.count, body)
                    terms = problem.terms(FieldPoints(rows, noise_scale([rows])))
                _, (gradients[frame],), (hessians[frame],) = linearise(body, terms)
        states = sequence_step(states, gradients, hessians, fps, smoothing)
        result[start : start + _WINDOW] = states[start - window.start :][:_WINDOW]
    return result
