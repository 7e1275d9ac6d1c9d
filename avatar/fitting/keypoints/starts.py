"""Starting guesses: the example poses that one rigid motion brings nearest to the keypoints."""

import numpy as np

from avatar.fitting.keypoints.rig import Rig
from avatar.fitting.keypoints.term import Observed
from avatar.fitting.solver.proxy import ROOT
from avatar.skeleton import matrix_to_axis_angle, rotation_between

_FEWEST_IN_SPACE = 5  # keypoints, below which the best single picture says more
_IN_SPACE = 80  # examples that are enough when depth is known
_ALIKE = 1.25  # what a choice multiplies the costs of examples by, if they face the same way


def starts(rig: Rig, observed: Observed, count: int) -> np.ndarray:
    """(B, count, 75) placements for each frame."""
    result, (states, examples) = [], rig.examples
    for frame, (points, weights) in enumerate(zip(*observed.triangulated(), strict=True)):
        if observed.cameras is None or np.count_nonzero(weights) >= _FEWEST_IN_SPACE:
            turns, places, costs = _in_space(examples[:_IN_SPACE], points, weights)
        else:
            best = observed.confidences[frame].sum(axis=1).argmax()
            picture = observed.targets[frame, best], observed.confidences[frame, best]
            turns, places, costs = _in_picture(examples, *picture, observed.cameras[best])
        chosen = []
        for _ in range(count):
            chosen.append(best := costs.argmin())
            costs = costs * np.where(np.einsum("nij,ij->n", turns, turns[best]) > 2.5, _ALIKE, 1)
            costs[best] = np.inf
        result.append(states[chosen])
        result[-1][:, :3], result[-1][:, ROOT] = places[chosen], matrix_to_axis_angle(turns[chosen])
    return np.array(result)


def _in_space(examples: np.ndarray, points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Kabsch's rotation (E, 3, 3) of each of `examples` (E, K, 3) onto `points`, its pelvis (E, 3), and its cost."""
    weights = weights / weights.sum()
    centres, centre = weights @ examples, weights @ points
    own, wanted = examples - centres[:, None], points - centre
    left, _, right = np.linalg.svd((weights[:, None] * wanted).T @ own)
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    turns = left @ right
    return (
        turns,
        centre - (turns @ centres[..., None])[..., 0],
        np.linalg.norm(own @ turns.mT - wanted, axis=2) @ weights,
    )


def _in_picture(
    examples: np.ndarray, rays: np.ndarray, weights: np.ndarray, camera: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The same for `rays` (K, 2), by weak perspective about the direction in which the person is."""
    weights, rays = weights / weights.sum(), np.column_stack([rays, np.ones(len(rays))])
    towards = rotation_between([0, 0, 1], weights @ rays)
    wanted = rays @ towards
    wanted = wanted[:, :2] / np.maximum(wanted[:, 2:], 0.1)
    centres, wanted = weights @ examples, wanted - weights @ wanted
    own = examples - centres[:, None]
    moments = own.mT @ (weights[:, None] * own) + 1e-3 * np.eye(3)
    affine = np.linalg.solve(moments, own.mT @ (weights[:, None] * wanted)).mT
    left, _, right = np.linalg.svd(affine, full_matrices=False)
    rows = left @ right
    flat = own @ rows.mT
    scales = np.maximum((np.vecdot(flat, wanted) @ weights) / (np.vecdot(flat, flat) @ weights + 1e-9), 1e-3)
    turns = np.concatenate([rows, np.cross(rows[:, :1], rows[:, 1:])], axis=1)
    places = np.outer(1 / scales, [0, 0, 1]) - (turns @ centres[..., None])[..., 0]
    costs = np.linalg.norm(scales[:, None, None] * flat - wanted, axis=2) @ weights
    return camera[:, :3].T @ towards @ turns, (places @ towards.T - camera[:, 3]) @ camera[:, :3], costs
