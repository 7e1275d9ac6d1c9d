"""Go to a box and knock it over."""

from math import radians
from types import MappingProxyType

import mujoco
import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, LEFT_FOOT, LEFT_HAND, LINKS, RIGHT_FOOT, RIGHT_HAND
from shapegym.sim.scene import Measurements
from shapegym.sim.state import Array, Memory, State, once_a_step
from shapegym.tasks import rewards
from shapegym.tasks.draws import Noise
from shapegym.tasks.task import Bodies, Random, Start, Task, standing_start

_HALF_BOX = np.array([0.25, 0.25, 1.1]) / 2  # as shares of stature
_MASS = 0.2  # as a share of the body's
_DOWN = radians(70)
_TIPPING = float(np.arctan2(_HALF_BOX[0], _HALF_BOX[2]))  # the lean from which it falls by itself
_TIPS = np.array([LEFT_HAND, RIGHT_HAND, LEFT_FOOT, RIGHT_FOOT])  # each follows its forearm or shin in `LINKS`
_FORBIDDEN = np.array([not link.endswith(("hand", "forearm", "shin", "foot")) for link in LINKS], dtype=float)
# In m/s on the base body. Both grow with the square root of size, as speeds under gravity do.
_SPEED, _FULL_BLOW = 1.2, 4.0


class Strike(Task):
    """Topple a box that stands 2 to 5 m x sqrt(legs) away, touching it only with hands, forearms, shins and feet.

    A nudge would do, so the reward asks for a blow: a hand or a raised foot that is moving fast away from the pelvis
    when it meets the box. Walking into the box with an arm held out earns none of that.

    A touch by any other link is a foul. The episode goes on, though it can no longer succeed: where a foul ends it,
    a policy learns to keep away from the box.
    """

    episode_seconds = 10.0
    symmetric = True
    gaits = ("walking",)
    ends_at_rest = True
    memory = MappingProxyType(
        {
            "stature": np.array(1.0),
            "tips": np.zeros((len(_TIPS), 2)),  # each hand and foot from the pelvis, horizontally
            "thrust": np.zeros(len(_TIPS)),  # m/s at which those moved toward the box in the last step
            "blow": np.array(0.0),  # the best so far, from 0 to 1
            "blow_speed": np.array(0.0),  # its thrust
            "fouled": np.array(False),
        }
    )
    reward_weights = MappingProxyType(
        {
            "progress": 1.5,
            "facing": 0.3,
            "swing": 1.0,
            "lean": 1.0,
            "blow": 4.0,
            "clean": 1.5,
            "goal": 0.7,
            "settled": 0.5,
            "balance": 0.7,
            "posture": 0.4,
            "rest_pose": 0.4,
            "effort": -0.5,
            "action_change": -0.5,
        }
    )

    def scene(self, spec: mujoco.MjSpec, body: Measurements) -> None:
        size = _HALF_BOX * body.stature
        box = spec.worldbody.add_body(name="box", pos=[2.0 * body.legs**0.5, 0.0, size[2]])
        box.add_freejoint()
        box.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=size, mass=_MASS * body.mass, rgba=[0.85, 0.3, 0.22, 1.0])
        spec.option.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE  # a tenth faster, as the two seldom touch

    def start(self, body: Bodies, random: Random) -> Start:  # type: ignore[override]
        distance = random.uniform(2.0, 5.0) * np.sqrt(body.legs)
        bearing, half_turn, stature = random.uniform(-np.pi, np.pi), random.uniform(0.0, np.pi), body.stature
        place = distance * np.cos(bearing), distance * np.sin(bearing), _HALF_BOX[2] * stature
        pose = np.column_stack([*place, np.cos(half_turn), np.zeros((len(stature), 2)), np.sin(half_turn)])
        return Start(standing_start(body, random), memory={"stature": stature}, props={"box": pose})

    def advance(self, state: State, noise: Noise) -> Memory:
        memory, touching = state.memory, state.props["box"].touching
        tips = state.link_position[:, _TIPS, :2] - state.qpos[:, None, :2]
        thrust = CONTROL_HZ * np.vecdot(tips - memory["tips"], _way_to_box(state)[0][:, None])
        changes = {"tips": tips, "thrust": thrust}
        if touching.any():
            changes["fouled"] = memory["fouled"] | (touching @ _FORBIDDEN > 0)
            hits = (touching[:, _TIPS] + touching[:, _TIPS - 1] > 0) & (_lean(state) < _TIPPING)[:, None]
            speeds = hits * np.maximum(thrust, memory["thrust"])  # the box may have stopped it early in this step
            blows = _blows(state, speeds)
            best = np.arange(len(blows)), blows.argmax(axis=1)
            changes["blow_speed"] = np.where(blows[best] > memory["blow"], speeds[best], memory["blow_speed"])
            changes["blow"] = np.maximum(blows[best], memory["blow"])
        return changes

    def observe(self, state: State) -> dict[str, Array]:
        box, distance = state.props["box"], _way_to_box(state)[1]
        inside = np.vecdot((state.pelvis_position - box.position)[:, None], box.rotation.mT)
        half = _HALF_BOX * state.memory["stature"][:, None]
        nearest = np.vecdot(box.rotation, (np.clip(inside, -half, half) - inside)[:, None])
        vectors = [box.position - state.pelvis_position, nearest, box.rotation[:, :, 2], box.velocity]
        for offset in vectors[:2]:
            offset /= np.maximum(state.norm(offset), 1.0)[:, None]
        local = state.in_pelvis_frame(np.stack(vectors, axis=1))
        return {
            "box_direction": local[:, 0],
            "box_distance": np.minimum(distance, 3.0)[:, None],
            "box_nearest": local[:, 1],
            "box_up": local[:, 2],
            "box_velocity": local[:, 3],
            "box_lean": _lean(state)[:, None],
            "blow": state.memory["blow"][:, None],
            "fouled": state.memory["fouled"][:, None],
        }

    def reward_terms(self, state: State) -> dict[str, Array]:
        memory, body, lean, (direction, distance) = state.memory, state.body, _lean(state), _way_to_box(state)
        falling, down = self.struck(state), (lean > _DOWN) & state.standing
        gap = distance - _HALF_BOX[0] * memory["stature"]
        limb = np.maximum(body.arm_length + 0.15, 0.75 * body.pelvis_height)
        walking = rewards.approach(state, direction, _SPEED * np.sqrt(body.legs))
        swing = (gap < 1.3 * limb) * _blows(state, memory["thrust"]).max(axis=1)
        # The first three are paid in full once the box is falling, so that nothing is gained by putting off the blow.
        return {
            "progress": np.where(falling, 1.0, walking),
            "facing": np.where(falling, 1.0, 0.5 + 0.5 * np.vecdot(state.heading, direction)),
            "swing": np.where(falling, 1.0, swing),
            "lean": np.minimum(lean / _DOWN, 1.0) ** 0.5,
            "blow": np.minimum(lean / _TIPPING, 1.0) * memory["blow"] * (1.0 - 0.5 * memory["fouled"]),
            "clean": falling & ~memory["fouled"],
            "goal": self.goal_reached(state),
            "settled": down * rewards.stillness(state),
            "balance": down * rewards.balance(state),
            "posture": rewards.posture(state),
            "rest_pose": falling * rewards.rest_pose(state),
            "effort": rewards.effort(state),
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state: State) -> Array:
        return (_lean(state) > _DOWN) & state.standing & ~state.memory["fouled"]

    def struck(self, state: State) -> Array:
        """(N,) whether the box is falling or down."""
        return _lean(state) >= _TIPPING


@once_a_step
def _way_to_box(state: State) -> tuple[Array, Array]:
    """The horizontal direction (N, 2) and distance from the pelvis to its centre."""
    offset = state.props["box"].position[:, :2] - state.qpos[:, :2]
    distance = state.norm(offset)
    return offset / (distance[:, None] + 1e-6), distance


@once_a_step
def _lean(state: State) -> Array:
    return np.arccos(np.clip(state.props["box"].rotation[:, 2, 2], -1.0, 1.0))


def _blows(state: State, thrust: Array) -> Array:
    """(N, 4) from 0 to 1, for hands and feet at these speeds. A foot below the knee is only taking a step."""
    body = state.body
    raised = np.clip(2.0 * state.link_position[:, _TIPS, 2] / body.shin_length[:, None] - 1.0, 0.0, 1.0)
    sizes = np.column_stack([body.arms, body.arms, body.legs, body.legs])
    return raised * np.clip(thrust / (_FULL_BLOW * np.sqrt(sizes)), 0.0, 1.0)
