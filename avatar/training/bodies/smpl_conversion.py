"""Converting a body between SMPL's parameters and the avatar's.

The two share their joints' order and frame, but not the joints' exact places, and their zero poses differ a little.
So the shape is fitted in the zero pose, together with a small change of pose, and the pose is then refined.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from avatar.runtime.contract import SHAPE_SIZE, SURFACE_SIZE
from avatar.runtime.encoding import least_squares
from avatar.runtime.inputs import checked
from avatar.runtime.model import Avatar
from avatar.skeleton import NUM_JOINTS, axis_angle_to_matrix, forward_kinematics, matrix_to_axis_angle, rotate
from avatar.training.bodies.meshes import Bodies
from avatar.training.bodies.smpl import shaped
from avatar.training.bodies.smpl_file import load_smpl

_VERTICES = 800
#: What counts as one unit of misfit: of the surface and the joints in metres, and of the pose in radians.
_SURFACE, _JOINTS, _POSE = 0.004, 0.03, 0.1


class AvatarBody(NamedTuple):
    shape: np.ndarray  #: (96,)
    pose: np.ndarray  #: (24, 3)
    translation: np.ndarray  #: (3,) the pelvis's position.
    residual: float  #: The mean distance from SMPL's vertices to the avatar's surface, in metres.


class SmplBody(NamedTuple):
    betas: np.ndarray
    pose: np.ndarray  #: (24, 3): `global_orient`, then `body_pose`.
    transl: np.ndarray  #: (3,) as smplx takes it.
    residual: float  #: The mean distance from SMPL's vertices to the avatar's surface, in metres.


#: From the unknown side's shape, pose and pelvis, and the known side's pose, to misfits of the surface and the joints.
_Misfit = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def from_smpl(
    smpl: str | os.PathLike[str],
    betas: ArrayLike,
    pose: ArrayLike | None = None,
    transl: ArrayLike | None = None,
    *,
    model: Avatar | None = None,
) -> AvatarBody:
    """The avatar that matches the SMPL model in the file `smpl` with these `betas`, `pose` (24, 3) and `transl`."""
    model, betas = model or Avatar(), checked("betas", betas, "K")
    pose, transl = checked("pose", pose, NUM_JOINTS, 3), checked("transl", transl, 3)
    source = load_smpl(smpl, len(betas))
    body = _thinned(shaped(source, betas[None]))

    def misfit(
        shape: np.ndarray, own: np.ndarray, pelvis: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        distances = model.sdf(body.posed_vertices(0, known), shape, own, pelvis)
        return distances, model.joints(shape, own, pelvis) - forward_kinematics(body.joints[0], known)[0]

    start = np.append(model.encode_skeletons(body.joints)[0].clip(-1, 1), np.zeros(SURFACE_SIZE))
    shape, pose, pelvis, residual = _match(misfit, start, pose)
    return AvatarBody(shape, pose, pelvis + transl + _pelvis(source, betas), residual)


def to_smpl(
    smpl: str | os.PathLike[str],
    shape: ArrayLike | None = None,
    pose: ArrayLike | None = None,
    translation: ArrayLike | None = None,
    *,
    model: Avatar | None = None,
    betas: int = 10,
) -> SmplBody:
    """The parameters, with `betas` of shape, that make the SMPL model in the file `smpl` match this avatar."""
    model, known_shape = model or Avatar(), checked("shape", shape, SHAPE_SIZE)
    pose, translation = checked("pose", pose, NUM_JOINTS, 3), checked("translation", translation, 3)
    target = load_smpl(smpl, betas)
    basis, rest = _thinned(shaped(target, np.eye(betas + 1, betas, -1))), model.joints(known_shape)

    def misfit(
        shape: np.ndarray, own: np.ndarray, pelvis: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shares = np.append(1 - shape.sum(), shape)[None]
        mixed = (np.tensordot(shares, values, 1) for values in (basis.vertices, basis.joints))
        body = Bodies(next(mixed), next(mixed), basis.faces, basis.weights, basis.correctives)
        distances = model.sdf(body.posed_vertices(0, own) + pelvis, known_shape, known)
        return distances, forward_kinematics(body.joints[0], own, pelvis)[0] - forward_kinematics(rest, known)[0]

    fitted, pose, pelvis, residual = _match(misfit, np.zeros(betas), pose)
    return SmplBody(fitted, pose, pelvis + translation - _pelvis(target, fitted), residual)


def _match(misfit: _Misfit, start: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The shape, pose, pelvis and residual that match the known side in `pose`, with its pelvis at the origin."""

    def solve(
        shape: np.ndarray, free: int, own: np.ndarray, pelvis: np.ndarray, known: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def unpack(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            return x[:free] if free else shape, own + _POSE * x[free:-3].reshape(-1, 3), pelvis + _JOINTS * x[-3:]

        def residuals(x: np.ndarray) -> np.ndarray:
            distances, offsets = misfit(*unpack(x), known)
            # The square root keeps fingers and other parts that cannot match from pulling on those that can.
            robust = distances / _SURFACE / (1 + np.square(distances / _SURFACE / 2)) ** 0.25
            return np.concatenate([robust, offsets.ravel() / _JOINTS, x])

        return unpack(least_squares(residuals, np.append(shape[:free], np.zeros(3 * NUM_JOINTS + 3)), 6 if free else 3))

    zero = np.zeros((NUM_JOINTS, 3))
    shape, change, pelvis = solve(start, len(start), zero, np.zeros(3), zero)
    guess = matrix_to_axis_angle(axis_angle_to_matrix(pose) @ axis_angle_to_matrix(change))
    _, own, pelvis = solve(shape, 0, guess, rotate(axis_angle_to_matrix(pose[0]), pelvis), pose)
    return shape.astype(np.float32), own, pelvis, float(np.abs(misfit(shape, own, pelvis, pose)[0]).mean())


def _thinned(bodies: Bodies) -> Bodies:
    """`bodies` with only some vertices, spread about evenly by area, and so with no faces."""
    areas = bodies.vertex_areas(bodies.vertices[0]) ** 0.5
    kept = np.random.default_rng(0).choice(len(areas), _VERTICES, replace=False, p=areas / areas.sum())
    return Bodies(
        bodies.vertices[:, kept], bodies.joints, bodies.faces[:0], bodies.weights[kept], bodies.correctives[:, kept]
    )


def _pelvis(smpl: Any, betas: np.ndarray) -> np.ndarray:
    """Where SMPL's pelvis is when `transl` is zero."""
    return smpl.J_regressor[0].numpy() @ (smpl.v_template.numpy() + smpl.shapedirs.numpy() @ betas)
