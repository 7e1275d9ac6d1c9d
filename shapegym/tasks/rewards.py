"""Reward terms that several tasks share. Each is (N,) and lies in [0, 1]."""

from shapegym.body.anatomy import JOINTS, LEFT_FOOT, RIGHT_FOOT, SATURATION, STANDING_POSE
from shapegym.sim.state import Array, State

_COUNT = len(JOINTS)


def _squash(state: State, values: Array, scale: float) -> Array:
    """0 when all 28 values are zero, and 1/2 when their root mean square is `scale`."""
    squares = state.xp.vecdot(values, values)
    return squares / (squares + _COUNT * scale**2)


def effort(state: State) -> Array:
    """A cost: the servos' demand as a share of their torque limits."""
    return _squash(state, (state.target - state.angles) / state.xp.asarray(SATURATION), 1.0)


def action_change(state: State) -> Array:
    """A cost: how far the PD targets moved in one step."""
    return _squash(state, state.target - state.previous_target, 0.4)


def stillness(state: State) -> Array:
    """1 when no hinge moves."""
    return 1.0 - _squash(state, state.speeds, 1.5)


def rest_pose(state: State) -> Array:
    """1 in the standing pose."""
    return 1.0 - _squash(state, state.angles - state.xp.asarray(STANDING_POSE), 0.3)


def posture(state: State) -> Array:
    """1 with the pelvis near its standing height and the torso vertical."""
    xp = state.xp
    return xp.minimum(state.relative_height / 0.96, 1.0) ** 4 * xp.maximum(state.uprightness, 0.0) ** 2


def balance(state: State) -> Array:
    """1 with both soles flat on the ground and the centre of mass coming to rest midway between them."""
    xp, legs = state.xp, state.body.legs
    feet = slice(LEFT_FOOT, None, RIGHT_FOOT - LEFT_FOOT)
    soles = state.link_position[:, feet, :2] + 0.035 * legs[:, None, None] * state.link_rotation[:, feet, :2, 0]
    capture_point = state.com[:, :2] + state.com_velocity[:, :2] * xp.sqrt(
        xp.abs(state.height_of(state.com)[:, None]) / 9.81
    )
    miss = capture_point - 0.5 * (soles[:, 0, :] + soles[:, 1, :])
    corners = state.touching[:, LEFT_FOOT] + state.touching[:, RIGHT_FOOT]
    if state.scenes:  # terrain can meet a sole in more points than it has corners
        corners = xp.minimum(corners, 8.0)
    return (4.0 + corners) / 12.0 / (1.0 + xp.vecdot(miss, miss) / (0.07 * legs) ** 2)


def approach(state: State, direction: Array, speed: Array) -> Array:
    """The centre of mass's velocity along horizontal unit `direction` (N, 2): 0 at -`speed`, 1 at `speed` or more."""
    xp = state.xp
    along = xp.vecdot(state.com_velocity[:, :2], direction) / speed
    return 0.5 + 0.5 * xp.maximum(xp.minimum(along, 1.0), -1.0)
