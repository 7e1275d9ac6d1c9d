"""Terrain of your own. Train it with `shapegym train terrain_task:ShapeCrossing-v0`."""

from types import MappingProxyType

import mujoco
import numpy as np

import shapegym
from shapegym import rewards

AHEAD = np.linspace(0.25, 1.5, 6)[:, None] * [1, 0, 0]  # where the ground is sensed, for legs of scale 1


class Crossing(shapegym.Task):
    """Cross one of two lanes, of stairs or of bumps, and stand at its end."""

    episode_seconds = 12.0
    reward_weights = MappingProxyType({"progress": 2.0, "posture": 0.4, "action_change": -0.7})

    def scene(self, spec, body):
        add, kind, unit = spec.worldbody.add_geom, mujoco.mjtGeom, body.legs
        for stair in range(4):
            size, middle = [2.5 - stair / 4, 1, 0.08 * (stair + 1)], [3.5 + stair / 4, -1, 0]
            add(type=kind.mjGEOM_BOX, size=unit * np.array(size), pos=unit * np.array(middle))
        bumps = np.random.default_rng(0).random(9 * 21)  # seeded, so that every process has the same ground
        spec.add_hfield(name="bumps", nrow=9, ncol=21, size=unit * np.array([2.5, 1, 0.08, 0.1]), userdata=bumps)
        add(type=kind.mjGEOM_HFIELD, hfieldname="bumps", pos=[3.5 * unit, unit, 0], rgba=[0.7, 0.6, 0.45, 1])

    def start(self, body, random):
        qpos = shapegym.standing_start(body, random)
        qpos[:, 1] = (2 * random.integers(0, 2) - 1) * body.legs
        spot = np.column_stack([5 * body.legs, qpos[:, 1]])
        return shapegym.Start(qpos, np.column_stack([spot, body.ground_height(spot)]))

    def observe(self, state):
        points = state.pelvis_position[:, None] + AHEAD * state.body.legs[:, None, None]
        return {"goal": state.in_pelvis_frame(state.goal - state.pelvis_position), "ground": state.height_of(points)}

    def reward_terms(self, state):
        offset = (state.goal - state.pelvis_position)[:, :2]
        walking = rewards.approach(state, offset / (state.norm(offset)[:, None] + 1e-6), np.sqrt(state.body.legs))
        return {
            "progress": np.where(self.goal_reached(state), 1.0, walking),
            "posture": rewards.posture(state),
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state):
        return (state.norm((state.goal - state.pelvis_position)[:, :2]) < 0.5) & state.standing


shapegym.register_task("ShapeCrossing-v0", Crossing)
