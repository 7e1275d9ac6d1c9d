"""Which way the palms face. A hand turned over fits nearly as well, and no small step leads from one to the other."""

import numpy as np

from avatar.fitting.solver.gauss_newton import energy
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import PLACED
from avatar.fitting.solver.refine import refine
from avatar.fitting.solver.shape_map import ShapeMap
from avatar.fitting.solver.terms.field import FieldPoints, field_rows, noise_scale
from avatar.runtime.model import Avatar
from avatar.skeleton import JOINT_INDEX, axis_angle_to_matrix, matrix_to_axis_angle

_FEWEST = 900  # points, below which a hand has too few to show its thumb
_STRAIGHT, _RELAXED = 0.7, 0.2  # radians of an elbow's bend, and of a wrist's twist


def turn_palms(
    model: Avatar, problem: Problem, placement: np.ndarray, shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`placement` (75,) and `shape`, with each hand turned over if that fits better."""
    mapping = ShapeMap(model, problem.proxy)
    for side in ("left", "right") if len(problem.cloud.points) >= _FEWEST else ():
        state = mapping.state(_turned(placement, side), shape)
        trial = problem.icp_steps(state[None], (0.02, 0.01, 0.01, 0.005))[:, :PLACED]
        (trial,), trial_shape = refine(model, [problem], trial, shape, 5)
        energies, scale = [], None
        for each, its_shape in ((placement, shape), (trial, trial_shape)):
            body = problem.at(mapping.state(each, its_shape)[None])
            rows = field_rows(model, its_shape, problem.cloud, problem.count, body)
            terms = problem.terms(FieldPoints(rows, scale := scale or noise_scale([rows])))
            energies.append(energy(body, terms)[0] + its_shape @ its_shape / 2)
        if energies[1] < energies[0]:
            placement, shape = trial, trial_shape
    return placement, shape


def _turned(placement: np.ndarray, side: str) -> np.ndarray:
    turned = placement.copy()
    pose = turned[3:].reshape(-1, 3)
    shoulder, elbow, wrist = (JOINT_INDEX[f"{side}_{name}"] for name in ("shoulder", "elbow", "wrist"))
    twist = -np.copysign(np.pi, pose[wrist, 0] - _RELAXED)
    # What the wrist cannot comfortably twist, a straight arm can at the shoulder.
    at_wrist = (
        twist if np.linalg.norm(pose[elbow]) > _STRAIGHT else (pose[wrist, 0] + twist).clip(-1, 1.5) - pose[wrist, 0]
    )
    for joint, angle in ((wrist, at_wrist), (shoulder, twist - at_wrist)):
        pose[joint] = matrix_to_axis_angle(axis_angle_to_matrix(pose[joint]) @ axis_angle_to_matrix([angle, 0, 0]))
    return turned
