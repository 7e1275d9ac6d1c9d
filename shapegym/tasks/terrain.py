"""Cross slopes, stairs or bumps, and stand at the far end.

The ground is a walkway along +X, drawn anew for each episode: a level start, 16 strips across the way, and a level
end. Each of these 18 parts is two boxes, side by side. Feet rock on a height field, which gives a sole only one
contact for each triangle.
"""

from math import radians
from types import MappingProxyType

import mujoco
import numpy as np

from shapegym.body import mirror
from shapegym.body.anatomy import LEFT_FOOT, RIGHT_FOOT
from shapegym.body.model import Sizes
from shapegym.sim.scene import Measurements
from shapegym.sim.state import Array, State
from shapegym.tasks.location import Location
from shapegym.tasks.task import Random, Start, speed_scale, standing_start

GROUNDS = ("slopes", "stairs", "bumps")
_STEEPEST = radians(15)
# Heights are in metres x legs.
_HIGHEST_RISE, _HIGHEST_BUMP = 0.15, 0.06
_THICKNESS = 0.4
# Horizontal lengths are in metres x `speed_scale`.
_GOAL, _STRIP, _HALF_WIDTH = 8.0, 0.4, 1.5
_STRIPS, _RAMPS, _RISERS = 16, 4, 7  # the last is for each of two flights
_EDGES = np.array([-2.0, *(_STRIP * np.arange(2, _STRIPS + 3)), _GOAL + 2.0])  # of the parts
_PARTS = len(_EDGES) - 1
_LEFT, _RIGHT, _GRADIENT, _SEAM = range(4)  # a part's heights at its near edge, its rise over run, and its seam's Y
_COLOURS = ([0.72, 0.62, 0.46, 1.0], [0.62, 0.53, 0.39, 1.0])
# Where the ground is sensed, as ahead + 1j * left of the pelvis's heading: around the pelvis, and ahead of each foot.
_AROUND = (np.linspace(-0.3, 1.5, 13)[:, None] + 1j * np.array([0.25, 0.0, -0.25])).ravel()
_AHEAD_OF_A_FOOT = np.linspace(-0.1, 0.6, 8)
_FEET = [LEFT_FOOT, RIGHT_FOOT]


class Terrain(Location):
    """Location, with the goal 8 m x `speed_scale` ahead, beyond one of `GROUNDS`."""

    episode_seconds = 15.0
    reward_weights = MappingProxyType({**Location.reward_weights, "progress": 3.0, "action_change": -0.5})
    mirrors = MappingProxyType(
        {
            "goal_direction": mirror.VECTOR,
            "goal_distance": mirror.SCALAR,
            "ground_heights": mirror.permuted((2, 1, 0)),
            "foot_clearances": mirror.pair(mirror.permuted(range(len(_AHEAD_OF_A_FOOT)))),
        }
    )
    memory = MappingProxyType({"ground": np.array(0), "walkway": np.zeros((_PARTS, 4))})  # the first is of `GROUNDS`

    def scene(self, spec: mujoco.MjSpec, body: Measurements) -> None:
        """A level walkway, which `arrange` reshapes."""
        level = np.zeros((1, _PARTS, 4))
        level[..., [_LEFT, _RIGHT]] = _THICKNESS * body.legs
        (boxes,) = _boxes(level, Sizes(*np.array(body)[:, None]))
        for index, box in enumerate(boxes):
            pose = {"pos": box[:3], "quat": box[3:7], "size": box[7:]}
            spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, rgba=_COLOURS[index // 2 % 2], **pose)
        spec.option.disableflags &= ~mujoco.mjtDisableBit.mjDSBL_MIDPHASE.value

    def start(self, body: Sizes, random: Random) -> Start:
        ground, scale = random.integers(0, len(GROUNDS)), speed_scale(body)
        walkway = _drawn_walkway(ground, body, random)
        qpos = standing_start(Sizes(*body), random)  # as on a bare floor
        qpos[:, 2] += walkway[:, 0, _LEFT]
        goal = np.column_stack([_GOAL * scale, np.zeros(len(scale)), walkway[:, -1, _LEFT]])
        return Start(qpos, goal, memory={"ground": ground, "walkway": walkway})

    def arrange(self, state: State) -> np.ndarray:
        return _boxes(state.memory["walkway"], state.body)

    def ground_height(self, state: State, points: Array) -> Array:
        scale, flat = speed_scale(state.body)[:, None], points.reshape(len(points), -1, points.shape[-1])
        x, y = flat[..., 0] / scale, flat[..., 1] / scale
        part = np.clip(x / _STRIP - 1.0, 0, _PARTS - 1).astype(int)
        found = state.memory["walkway"].reshape(-1, 4).take(part + _PARTS * np.arange(len(flat))[:, None], axis=0)
        height = np.where(y > found[..., _SEAM], found[..., _LEFT], found[..., _RIGHT])
        height += found[..., _GRADIENT] * (x - _EDGES.take(part)) * scale
        height *= (np.abs(y) <= _HALF_WIDTH) & (x >= _EDGES[0]) & (x <= _EDGES[-1])
        return height.reshape(points.shape[:-1])

    def observe(self, state: State) -> dict[str, Array]:
        count, legs = len(state.qpos), state.body.legs[:, None]
        turn = (speed_scale(state.body) * (state.heading @ [1, 1j]))[:, None]
        feet = state.link_position[:, _FEET]
        around = (state.qpos[:, :2] @ [1, 1j])[:, None] + turn * _AROUND
        ahead = (feet[..., :2] @ [1, 1j])[..., None] + (turn * _AHEAD_OF_A_FOOT)[:, None]
        ground = state.ground_height(np.hstack([around, ahead.reshape(count, -1)])[..., None].view(float))
        # From where level ground would be, which moves smoothly as the pelvis passes over an edge.
        heights = ground[:, : len(_AROUND)] - (state.qpos[:, 2] - state.body.pelvis_height)[:, None]
        clearances = feet[..., 2:] - ground[:, len(_AROUND) :].reshape(ahead.shape)
        return super().observe(state) | {
            "ground_heights": np.clip(heights / legs, -1.0, 1.0),
            "foot_clearances": np.clip(clearances.reshape(count, -1) / legs, -0.5, 0.5),
        }

    def reward_terms(self, state: State) -> dict[str, Array]:
        terms = super().reward_terms(state)
        # A standstill earns a fifth, not Location's half, or it would pay to wait below a high step.
        return terms | {"progress": np.maximum(1.6 * terms["progress"] - 0.6, 0.0)}

    def walking_speed(self, state: State) -> Array:
        return 0.9 * speed_scale(state.body)


def _drawn_walkway(ground: np.ndarray, body: Sizes, random: Random) -> np.ndarray:
    """(n, parts, 4) for these indices into `GROUNDS`."""
    slopes, stairs, bumps = (ground[:, None] == index for index in range(len(GROUNDS)))
    legs, walkway = body.legs[:, None], np.zeros((len(ground), _PARTS, 4))
    ramps = slopes * np.tan(random.uniform(-_STEEPEST, _STEEPEST, _RAMPS))
    walkway[:, 1:-1, _GRADIENT] = np.repeat(ramps, _STRIPS // _RAMPS, axis=1)
    climbs = walkway[:, :-1, _GRADIENT] * _STRIP * speed_scale(body)[:, None]  # from each near edge to the next
    rises = stairs * legs * random.uniform(0.0, _HIGHEST_RISE, 1) * (2 * random.integers(0, 2, 2) - 1)
    climbs[:, :_RISERS] += rises[:, :1]
    climbs[:, -_RISERS:] += rises[:, 1:]
    heights = np.cumulative_sum(climbs, axis=1, include_initial=True)
    walkway[..., :2] = (heights - heights.min(axis=1, keepdims=True) + _THICKNESS * legs)[..., None]
    raised = bumps * legs * random.uniform(0.0, _HIGHEST_BUMP, 2 * _STRIPS)
    walkway[:, 1:-1, :2] += raised.reshape(-1, _STRIPS, 2)
    walkway[..., _SEAM] = 0.95 * _HALF_WIDTH  # out of the way, where the two sides are level
    walkway[:, 1:-1, _SEAM] = np.where(bumps, random.uniform(-0.4, 0.4, _STRIPS), walkway[:, 1:-1, _SEAM])
    return walkway


def _boxes(walkway: np.ndarray, body: Sizes) -> np.ndarray:
    """(n, 2 x parts, 10): each box's centre, orientation as wxyz, and half sizes."""
    scale, depth = speed_scale(body)[:, None, None], _THICKNESS / 2 * body.legs[:, None, None]
    gradient, seam = walkway[..., _GRADIENT, None], walkway[..., _SEAM, None]
    angle, run, side = np.arctan(gradient), scale * np.diff(_EDGES)[:, None] / 2, np.array([_HALF_WIDTH, -_HALF_WIDTH])
    x = scale * _EDGES[:-1, None] + run + depth * np.sin(angle)
    z = walkway[..., :2] + gradient * run - depth * np.cos(angle)
    centre, turn = (x, scale * (side + seam) / 2, z), (np.cos(angle / 2), 0.0, -np.sin(angle / 2), 0.0)
    size = run / np.cos(angle), scale * np.abs(side - seam) / 2, depth
    return np.stack(np.broadcast_arrays(*centre, *turn, *size), axis=-1).reshape(len(walkway), -1, 10)
