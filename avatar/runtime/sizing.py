"""The shape that has given measurements."""

import numpy as np
from scipy.special import chdtri

from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import checked
from avatar.runtime.interface import BodyModel
from avatar.runtime.measuring import RANGES, linearised, measure
from avatar.runtime.template_space import template_space

_BODY_MASS_INDEX = (12.0, 80.0)  # kg/m^2
_RAREST = 1e-6  # the share of people whose measurements are as unusual as any that may be asked for
_SCATTER = 0.015  # relative: how much more freely people and their tapes vary than those bodies do
_TOLERANCE = 0.001  # relative
_FARTHEST = 10.0  # beyond the starting shape; the 96 numbers of a training body have about this length
_NEAR = 0.7  # a change of shape after which the Jacobian still holds


def solve_shape(model: BodyModel, wanted: dict[str, float], like: np.ndarray) -> np.ndarray:
    """The shape nearest to `like` with the `wanted` measurements, by Newton steps of least length."""
    for name, value in wanted.items():
        unit, low, high = RANGES[name]
        if not low <= checked(name, value) <= high:
            raise ValueError(f"{name} must be between {low:g} and {high:g} {unit}, not {value:g}")
    build = {name: wanted[name] for name in ("height", "weight") if wanted.keys() >= {"height", "weight"}}
    if build:  # there are heavier people than any training body, so these two have a rule of their own
        _check_build(*build.values())
    rarity, pulls = _rarity(wanted)
    if rarity - _rarity(build)[0] > chdtri(max(len(wanted) - len(build), 1), _RAREST):
        raise _refusal(wanted, pulls)
    shape, target = like.astype(np.float32), np.log(list(wanted.values()))
    step, names = np.full(SHAPE_SIZE, np.inf), [*wanted, "height", "weight"]
    for iteration in range(15):
        if np.linalg.norm(step) > _NEAR:
            values, jacobian = linearised(model, shape, names)
            jacobian = jacobian[: len(wanted)]
        else:
            measured = measure(model, shape, names)
            values = np.log([measured[name] for name in names])
        values, (height, weight) = np.split(values, [len(wanted)])
        if np.all(np.abs(values - target) < _TOLERANCE):
            _check_build(np.exp(height), np.exp(weight), slack=4 * _TOLERANCE)
            return shape
        # The first steps also slide towards `like`; the later ones only correct, which always settles.
        anchor = like if iteration < 3 and np.linalg.norm(step) > _NEAR else shape
        step = anchor - shape + np.linalg.pinv(jacobian) @ (target - values + jacobian @ (shape - anchor))
        shape = (shape + step * min(1, 3 / np.linalg.norm(step))).astype(np.float32)
        if np.linalg.norm(shape) > _FARTHEST + np.linalg.norm(like):
            break
    raise _refusal(wanted, pulls)


def _rarity(wanted: dict[str, float]) -> tuple[float, np.ndarray]:
    """The squared Mahalanobis distance from the training bodies' measurements, and how hard each pulls on it."""
    space, rows = template_space(), np.array([list(RANGES).index(name) for name in wanted], int)
    covariance = space.measure_covariance[np.ix_(rows, rows)] + _SCATTER**2 * np.eye(len(rows))
    gaps = np.log(list(wanted.values())) - space.measure_mean[rows]
    multipliers = np.linalg.solve(covariance, gaps)
    return float(gaps @ multipliers), multipliers * np.sqrt(covariance.diagonal())


def _refusal(wanted: dict[str, float], pulls: np.ndarray) -> ValueError:
    advice = " or ".join(
        f"{'lower' if pull > 0 else 'raise'} the {name}"
        for name, pull in zip(wanted, pulls, strict=True)
        if abs(pull) > 0.5 * np.abs(pulls).max()
    )
    asked = ", ".join(f"{name} {value:g} {RANGES[name][0]}" for name, value in wanted.items())
    return ValueError(f"the avatar knows no body with these measurements ({asked}); {advice}".replace("_", " "))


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
