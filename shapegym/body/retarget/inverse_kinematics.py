"""The smallest smooth change to a clip that keeps a body out of itself and the floor, supported and balanced.

This is Gauss-Newton on the whole trajectory. Each residual is a point of a link pushed along a direction, so its
derivative is that push's wrench times each freedom's twist. Frames are coupled only through the curvature of the
change, which makes the normal equations banded.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import solveh_banded

from avatar.skeleton import axis_angle_to_matrix, unit
from shapegym.body.anatomy import JOINT_HIGH, JOINT_LOW, JOINTS, LINKS
from shapegym.body.retarget.angles import restrain
from shapegym.body.retarget.kinematics import FEET, HANDS, Kinematics, Placed, Pose
from shapegym.body.retarget.performance import SUPPORTS
from shapegym.body.retarget.signals import blur, curvature_bands, ramp, velocity

_KNOT_HZ, _WINDOW, _OVERLAP, _ROUNDS = 15, 400, 30, 12
_FREEDOMS = 6 + len(JOINTS)
_HINGE_LINKS = [LINKS.index(joint.link) for joint in JOINTS]
# Weights are a metre's or a radian's worth of residual.
_SMOOTH, _SOLID, _FLOOR, _SUPPORT, _PLANTED, _BALANCE, _LIMIT = 2.0, 40.0, 80.0, 12.0, 30.0, 15.0, 15.0
_PRESSING, _GAP = 6.0, 0.008
_UP = np.array([0.0, 0, 1])


@dataclass(frozen=True)
class Goals:
    """What to aim for in each frame. The weights run from 0 to 1."""

    ankles: np.ndarray  #: (T, 2, 3)
    soles: np.ndarray  #: (T, 2, 3, 3) the rotations that the feet will be given afterwards.
    planted: np.ndarray  #: (T, 2)
    hands: np.ndarray  #: (T, 2, 2) over the floor.
    pressing: np.ndarray  #: (T, 2) how much each hand is on the floor.
    heights: np.ndarray  #: (T, len(SUPPORTS)) of the parts that can bear weight.
    resting: np.ndarray  #: (T, len(SUPPORTS))
    centre_of_mass: np.ndarray  #: (T, 2)
    balancing: np.ndarray  #: (T,)
    margin: np.ndarray  #: (T,) how far above the floor to keep everything but the feet.

    def __getitem__(self, frames: np.ndarray) -> "Goals":
        return Goals(*(getattr(self, field.name)[frames] for field in fields(self)))


class _Pushes(NamedTuple):
    """Residuals (T, n), which grow as `points` (T, n, 3) move along `directions` under the freedoms `moves` (n, 34)."""

    residuals: np.ndarray
    weights: np.ndarray
    points: np.ndarray
    directions: np.ndarray
    moves: np.ndarray


def solve_pose(kinematics: Kinematics, pose: Pose, goals: Goals, fps: float) -> Pose:
    """The changed pose. Long clips are solved in overlapping windows."""
    frames = len(pose.angles)
    knots = np.unique(np.append(np.arange(0, frames, round(fps / _KNOT_HZ)), frames - 1))
    change = np.zeros((len(knots), _FREEDOMS))
    for start in range(0, max(len(knots) - _OVERLAP, 1), _WINDOW - _OVERLAP):
        window = knots[start : start + _WINDOW]
        share = ramp(np.arange(len(window))[:, None], 5, _OVERLAP - 5) if start else 1.0
        part = change[start : start + _WINDOW]
        part += share * (_solve(kinematics, pose[window], goals[window]) - part)
    change = blur(change, 0.6)  # Contacts that open and close leave it a little rough.
    changed = _apply(pose, CubicSpline(knots, change)(np.arange(frames)) if frames > 1 else change)
    changed.angles = restrain(changed.angles, fps)
    return changed


def _apply(pose: Pose, change: np.ndarray) -> Pose:
    rotation = axis_angle_to_matrix(change[:, 3:6]) @ pose.rotation
    return Pose(pose.position + change[:, :3], rotation, pose.angles + change[:, 6:])


def _stiffness(kinematics: Kinematics) -> np.ndarray:
    """The weight (34,) on changing each freedom. Long arms are stiff, so that they raise the trunk, not splay."""
    arms, legs = kinematics.shape.arms, min(kinematics.shape.legs, 1.0)
    links = {"arm": 0.9 * max(arms, 0.7) ** 2, "forearm": 0.6 * arms, "thigh": legs, "shin": legs, "foot": 3.0}
    return np.array([2.0, 2, 2, 1, 1, 1.5, *(links.get(joint.link.rpartition("_")[2], 1.0) for joint in JOINTS)])


def _solve(kinematics: Kinematics, pose: Pose, goals: Goals) -> np.ndarray:
    frames, stay = len(pose.angles), _stiffness(kinematics)
    change, curvature = np.zeros((frames, _FREEDOMS)), curvature_bands(frames)[..., None] * (_SMOOTH * stay) ** 2
    rows, columns = np.triu_indices(_FREEDOMS)
    for round_ in range(_ROUNDS):
        current = _apply(pose, change)
        placed = kinematics.place(current)
        placed.rotations[:, FEET] = goals.soles
        goals = _shift_footholds(goals, placed.origins[:, FEET])
        jacobian, residuals = _linearise(kinematics, placed, goals)
        beyond = current.angles - np.clip(current.angles, JOINT_LOW, JOINT_HIGH)
        stops = np.pad((beyond != 0) * _LIMIT**2, [(0, 0), (6, 0)])
        # A contact that has just opened would close again in the next round, so later rounds take shorter steps.
        damping = stops + stay**2 * 2 * round_
        bands = np.zeros((frames, _FREEDOMS, 2 * _FREEDOMS + 1))  # LAPACK's band storage, transposed.
        bands[:, rows, columns - rows] = (jacobian.mT @ jacobian)[:, rows, columns]
        gradient = (jacobian.mT @ (residuals - (jacobian @ change[..., None])[..., 0])[..., None])[..., 0]
        gradient += np.pad(beyond * _LIMIT**2, [(0, 0), (6, 0)]) - damping * change
        bands[..., 0] += stay**2 + damping + curvature[0]
        bands[..., _FREEDOMS], bands[..., 2 * _FREEDOMS] = curvature[1], curvature[2]
        matrix = bands.reshape(frames * _FREEDOMS, -1).T
        solution = solveh_banded(matrix, -gradient.ravel(), lower=True, overwrite_ab=True, check_finite=False)
        step = solution.reshape(change.shape) - change
        largest = np.abs(step).max(axis=1, keepdims=True)
        change += step * (0.3 / np.maximum(largest, 0.3))
        if largest.max() < 0.02:
            break
    return change


def _shift_footholds(goals: Goals, ankles: np.ndarray) -> Goals:
    """Move each foothold, as a whole, to where the foot has been pushed. It has to be still, but not in one place."""
    shifted = goals.ankles.copy()
    for side, weights in enumerate(goals.planted.T):
        steps = np.cumsum(np.diff(weights > 0.05, prepend=False))
        for axis in range(2):
            pushed = np.bincount(steps, weights**2 * (ankles - goals.ankles)[:, side, axis])
            shifted[:, side, axis] += (pushed / (np.bincount(steps, weights**2) + 1e-9))[steps]
    return replace(goals, ankles=shifted)


def _linearise(kinematics: Kinematics, placed: Placed, goals: Goals) -> tuple[np.ndarray, np.ndarray]:
    """The weighted Jacobian (T, n, 34) and residuals (T, n)."""
    frames = len(placed.origins)
    axes = np.concatenate([np.broadcast_to(np.eye(3), (frames, 3, 3)), placed.axes], axis=1)
    twists = np.zeros((frames, _FREEDOMS, 6))
    twists[:, :3, 3:] = np.eye(3)
    twists[:, 3:, :3], twists[:, 3:, 3:] = axes, np.cross(placed.origins[:, [0, 0, 0, *_HINGE_LINKS]], axes)

    def derivative(points: np.ndarray, directions: np.ndarray, moves: np.ndarray) -> np.ndarray:
        wrenches = np.concatenate([np.cross(points, directions), np.broadcast_to(directions, points.shape)], axis=-1)
        return wrenches @ twists.mT * moves

    centres, halves = kinematics.capsules(placed)
    groups = (*_ends(kinematics, placed, goals), *_floor(kinematics, centres, halves, goals))
    rows = [derivative(*group[2:]) * group.weights[..., None] for group in groups]
    first, second = _overlaps(kinematics, centres, halves, placed.origins[:, kinematics.solid_links])
    rows.append((derivative(*first[2:]) - derivative(*second[2:])) * first.weights[..., None])
    residuals = [group.residuals * group.weights for group in (*groups, first)]
    weight, masses = _BALANCE * goals.balancing[:, None], kinematics.link_centres(placed)
    for direction in np.eye(3)[:2]:
        row = kinematics.mass_shares @ derivative(masses, direction, kinematics.moves)
        rows.append((row * weight)[:, None])
    residuals.append((kinematics.mass_shares @ masses[..., :2] - goals.centre_of_mass) * weight)
    return np.concatenate(rows, axis=1), np.concatenate(residuals, axis=1)


def _ends(kinematics: Kinematics, placed: Placed, goals: Goals) -> tuple[_Pushes, _Pushes]:
    """Ankles keep their height. Feet and hands on the floor keep their place; in the air they may go round things."""
    low = ramp(goals.ankles[..., 2] / kinematics.leg, 0.6, 0.3)
    feet = _PLANTED * np.stack([goals.planted, goals.planted, np.maximum(goals.planted, 0.5 * low)], axis=-1)
    hands = _PRESSING * np.stack([goals.pressing] * 2, axis=-1)

    def hold(links: list[int], targets: np.ndarray, weights: np.ndarray) -> _Pushes:
        used = weights.any(axis=0)
        side, axis = np.nonzero(used)
        points = placed.origins[:, np.take(links, side)]
        residuals = points[:, np.arange(len(axis)), axis] - targets[:, used]
        return _Pushes(residuals, weights[:, used], points, np.eye(3)[axis], kinematics.moves[links][side])

    return hold(FEET, goals.ankles, feet), hold(HANDS, goals.hands, hands)


def _floor(kinematics: Kinematics, centres: np.ndarray, halves: np.ndarray, goals: Goals) -> tuple[_Pushes, _Pushes]:
    """Both ends of every solid stay above the floor, and the parts that rested on it come down to it."""
    solids = np.flatnonzero(~kinematics.is_foot)
    ends = np.concatenate([centres[:, solids] + halves[:, solids], centres[:, solids] - halves[:, solids]], axis=1)
    solids = np.tile(solids, 2)
    heights, links = ends[..., 2] - kinematics.radii[solids], kinematics.solid_links[solids]
    depths = heights - goals.margin[:, None]
    used = (depths < 0).any(axis=0)
    above = _Pushes(depths[:, used], _FLOOR * (depths[:, used] < 0), ends[:, used], _UP, kinematics.moves[links[used]])

    bearing = np.flatnonzero(goals.resting.any(axis=0))
    owners = np.array([LINKS.index(link) for link in SUPPORTS])[bearing]
    own = links == owners[:, None]
    # Of a limb, it is the upper end, the knee or the elbow, that rests.
    own &= (np.arange(len(links)) < len(links) // 2) | (owners[:, None] < 2)
    lowest = np.where(own, heights[:, None], np.inf).argmin(axis=2)
    frames = np.arange(len(ends))[:, None]
    gaps = heights[frames, lowest] - goals.heights[:, bearing]
    # A part that cannot get near, such as a short arm's hand, must not drag the whole body after it.
    weights = _SUPPORT * goals.resting[:, bearing] / (1 + (gaps / 0.25) ** 2)
    return above, _Pushes(gaps, weights, ends[frames, lowest], _UP, kinematics.moves[owners])


def _overlaps(kinematics: Kinematics, centres: np.ndarray, halves: np.ndarray, origins: np.ndarray) -> list[_Pushes]:
    """Solids that overlap are pushed apart along the line between their nearest points."""
    first, second = kinematics.pairs.T
    reach = kinematics.radii + np.linalg.norm(kinematics.halves, axis=1) + _GAP / 2
    apart = centres[:, first] - centres[:, second]
    frame, pair = np.nonzero(np.vecdot(apart, apart) < (reach[first] + reach[second]) ** 2)
    u, v, w = halves[frame, first[pair]], halves[frame, second[pair]], apart[frame, pair]
    uu, uv, vv, uw, vw = (np.vecdot(a, b) for a, b in ((u, u), (u, v), (v, v), (u, w), (v, w)))
    s = np.clip((uv * vw - vv * uw) / (uu * vv - uv * uv + 1e-12), -1, 1)
    t = np.clip((uv * s + vw) / (vv + 1e-12), -1, 1)
    s = np.clip((uv * t - uw) / (uu + 1e-12), -1, 1)
    between = w + s[:, None] * u - t[:, None] * v
    # Solids that sweep past each other are parted at their closest, across their path, or they would tunnel through.
    moved = velocity(centres, 1)
    sweep = moved[frame, first[pair]] - moved[frame, second[pair]]
    between += sweep * np.clip(-np.vecdot(between, sweep) / (np.vecdot(sweep, sweep) + 1e-3), -1, 1)[:, None]
    depth = np.linalg.norm(between, axis=1) - kinematics.radii[first[pair]] - kinematics.radii[second[pair]] - _GAP
    between[kinematics.is_foot[first[pair]] & kinematics.is_foot[second[pair]], 2] = 0  # Feet part sideways.
    hit = depth < 0
    used, column = np.unique(pair[hit], return_inverse=True)
    depths, normals = np.zeros((len(centres), len(used))), np.zeros((len(centres), len(used), 3))
    at = frame[hit], column
    depths[at], normals[at] = depth[hit], unit(between[hit])
    sides = []
    for solids, along in ((first, s[:, None] * u), (second, t[:, None] * v)):
        points, where = np.zeros_like(normals), (frame[hit], solids[pair[hit]])
        # A foot's rotation is fixed, so it goes only where its ankle goes.
        points[at] = np.where(kinematics.is_foot[where[1], None], origins[where], centres[where] + along[hit])
        moves = kinematics.moves[kinematics.solid_links[solids[used]]]
        sides.append(_Pushes(depths, _SOLID * (depths < 0), points, normals, moves))
    return sides
