"""A body's measurements in real units, and the shape that has given ones."""

from dataclasses import dataclass

import numpy as np
import trimesh

from avatar.runtime.contract import SHAPE_SIZE, SKELETON_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.interface import BodyModel
from avatar.skeleton import both

DENSITY = 1000.0  # kg/m^3: a body with air in its lungs just floats
#: The measurements that can be asked for: their unit and range.
RANGES = {
    "height": ("m", 1.2, 2.3),
    "weight": ("kg", 25.0, 180.0),
    "leg_length": ("m", 0.5, 1.35),
    "arm_length": ("m", 0.3, 0.8),
    "shoulder_width": ("m", 0.22, 0.52),
}
_BODY_MASS_INDEX = (12.0, 80.0)  # kg/m^2
_TOLERANCE = 0.001  # relative
_FARTHEST = 10.0  # from the starting shape; the 96 numbers of a training body have about this length
_STEP = 0.05
_NEAR = 0.7  # a change of shape after which the Jacobian still holds


@dataclass(frozen=True)
class Measurements:
    """Of the body in its T-pose, in metres and kilograms."""

    height: float  #: From the soles to the crown.
    weight: float  #: The volume at the density of water.
    leg_length: float  #: From the soles to the hip joints.
    arm_length: float  #: From the shoulder joint through the elbow to the wrist.
    shoulder_width: float  #: Between the shoulder joints.


def measure(model: BodyModel, shape: np.ndarray) -> Measurements:
    surface = model.mesh(shape, spacing=0.008)
    sole, crown = surface.bounds[:, 1]
    return _measurements(model.joints(shape), sole, crown, surface.volume)


def _measurements(joints: np.ndarray, sole: float, crown: float, volume: float) -> Measurements:
    hips, shoulders, elbows, wrists = (joints[both(name)] for name in ("hip", "shoulder", "elbow", "wrist"))
    arms = np.linalg.norm(elbows - shoulders, axis=1) + np.linalg.norm(wrists - elbows, axis=1)
    across = np.linalg.norm(shoulders[0] - shoulders[1])
    return Measurements(*map(float, (crown - sole, DENSITY * volume, hips[:, 1].mean() - sole, arms.mean(), across)))


def linearised(model: BodyModel, shape: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of the measurements `names`, and their derivatives (len(names), 96).

    One mesh is enough: when the shape changes, the surface moves outwards by as much as the distance there falls.
    """
    surface = model.mesh(shape, spacing=0.008)
    heights = surface.vertices[:, 1]
    probes = np.vstack(
        [surface.vertices[[heights.argmin(), heights.argmax()]], trimesh.sample.sample_surface(surface, 600, seed=0)[0]]
    )
    start, volume, area, rows = model.sdf(probes, shape), surface.volume, surface.area, []
    shapes = shape + _STEP * np.eye(SHAPE_SIZE + 1, SHAPE_SIZE, -1)
    for changed, joints in zip(shapes, model.decode_skeletons(shapes[:, :SKELETON_SIZE]), strict=True):
        growth = start - model.sdf(probes, changed)
        values = _measurements(
            joints, probes[0, 1] - growth[0], probes[1, 1] + growth[1], volume + area * growth[2:].mean()
        )
        rows.append(np.log([getattr(values, name) for name in names]))
    return rows[0], (np.array(rows[1:]) - rows[0]).T / _STEP


def solve_shape(model: BodyModel, wanted: dict[str, float], like: np.ndarray) -> np.ndarray:
    """The shape nearest to `like` with the `wanted` measurements, by Newton steps of least length."""
    for name, value in wanted.items():
        unit, low, high = RANGES[name]
        if not low <= checked(name, value) <= high:
            raise ValueError(f"{name} must be between {low:g} and {high:g} {unit}, not {value:g}")
    if "height" in wanted and "weight" in wanted:
        _check_build(wanted["height"], wanted["weight"])
    shape, target = like.astype(np.float32), np.log(list(wanted.values()))
    step, names = np.full(SHAPE_SIZE, np.inf), [*wanted, "height", "weight"]
    for iteration in range(15):
        if np.linalg.norm(step) > _NEAR:
            values, jacobian = linearised(model, shape, names)
            jacobian = jacobian[: len(wanted)]
        else:
            measured = measure(model, shape)
            values = np.log([getattr(measured, name) for name in names])
        values, (height, weight) = np.split(values, [len(wanted)])
        if np.all(np.abs(values - target) < _TOLERANCE):
            _check_build(np.exp(height), np.exp(weight), slack=4 * _TOLERANCE)
            return shape
        # The first steps also slide towards `like`; the later ones only correct, which always settles.
        anchor = like if iteration < 3 and np.linalg.norm(step) > _NEAR else shape
        step = anchor - shape + np.linalg.pinv(jacobian) @ (target - values + jacobian @ (shape - anchor))
        shape = (shape + step * min(1, 3 / np.linalg.norm(step))).astype(np.float32)
        if np.linalg.norm(shape - like) > _FARTHEST:
            break
    # The Lagrange multipliers say which measurements pull the shape hardest, and which way.
    values, jacobian = linearised(model, like, list(wanted))
    pulls = np.linalg.lstsq(jacobian @ jacobian.T, target - values)[0] * np.linalg.norm(jacobian, axis=1)
    advice = " or ".join(
        f"{'lower' if pull > 0 else 'raise'} the {name}"
        for name, pull in zip(wanted, pulls, strict=True)
        if abs(pull) > 0.5 * np.abs(pulls).max()
    )
    asked = ", ".join(f"{name} {value:g} {RANGES[name][0]}" for name, value in wanted.items())
    raise ValueError(f"the avatar knows no body with these measurements ({asked}); {advice}".replace("_", " "))


def _check_build(height: float, weight: float, slack: float = 0.0) -> None:
    """The field will draw a 25 kg body of any height, so the solver alone does not refuse one."""
    least, most = (index * height**2 for index in _BODY_MASS_INDEX)
    if not least * (1 - slack) <= weight <= most * (1 + slack):
        advice = (
            f"raise the weight to {np.ceil(least):g} kg or lower the height"
            if weight < least
            else f"lower the weight to {np.floor(most):g} kg or raise the height"
        )
        raise ValueError(f"no body is {height:.3g} m tall and weighs {weight:.3g} kg; {advice}")
