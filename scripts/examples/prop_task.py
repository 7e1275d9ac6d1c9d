"""A prop. Train it with `shapegym train prop_task:ShapeDribble-v0`."""

from types import MappingProxyType

import mujoco
import numpy as np

import shapegym
from shapegym import rewards

HANDS = np.array([link.endswith("hand") for link in shapegym.LINKS])


class Dribble(shapegym.Task):
    """Bring a ball to rest within 0.5 m of a goal, without touching it with a hand."""

    episode_seconds = 12.0
    symmetric = True
    reward_weights = MappingProxyType({"ball_near": 0.5, "goal_near": 2.0, "posture": 0.4, "action_change": -0.7})

    def scene(self, spec, body):
        ball = spec.worldbody.add_body(name="ball", pos=[1.0, 0, 0.08 * body.stature])
        ball.add_freejoint()
        rolling = {"condim": 6, "friction": [1.0, 0.01, 0.01]}  # or it would never stop
        size, red = [0.08 * body.stature, 0, 0], [0.85, 0.2, 0.2, 1]
        ball.add_geom(type=mujoco.mjtGeom.mjGEOM_SPHERE, size=size, mass=0.02 * body.mass, rgba=red, **rolling)

    def start(self, body, random):
        place = random.uniform(np.array([0.6, -0.5]), np.array([1.0, 0.5]), 2) * body.legs[:, None]
        ball = np.column_stack([place, 0.08 * body.stature, np.tile([1, 0, 0, 0], (len(place), 1))])
        goal = np.column_stack([place + random.uniform(np.array([1, -2]), np.array([3, 2]), 2), 0 * body.legs])
        return shapegym.Start(shapegym.standing_start(body, random), goal, props={"ball": ball})

    def observe(self, state):
        ball = state.props["ball"]
        vectors = {"ball": ball.position - state.pelvis_position, "goal": state.goal - ball.position}
        return {name: state.in_pelvis_frame(each) for name, each in (vectors | {"rolling": ball.velocity}).items()}

    def reward_terms(self, state):
        return {
            "ball_near": np.exp(-self.ball_to(state, state.pelvis_position)),
            "goal_near": np.exp(-0.5 * self.ball_to(state, state.goal)),
            "posture": rewards.posture(state),
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state):
        return self.ball_to(state, state.goal) < 0.5

    def failed(self, state):
        return state.fallen | state.props["ball"].touching[:, HANDS].any(axis=1)

    def ball_to(self, state, point):
        return state.norm((state.props["ball"].position - point)[:, :2])


shapegym.register_task("ShapeDribble-v0", Dribble)
