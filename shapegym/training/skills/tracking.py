"""The task of a skill run's tracker and student: follow a body's repertoire, cutting from one segment to the next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, JOINTS, LINKS, PELVIS, TORSO
from shapegym.envs.transition import Transition
from shapegym.policies.skills import HOLD
from shapegym.sim.state import Array, Memory, Push, State
from shapegym.tasks.draws import Noise, Random
from shapegym.tasks.observation import conditioning_vector
from shapegym.tasks.task import Bodies, Start, Task
from shapegym.training.skills.playlist import KINDS
from shapegym.training.skills.starts import Starts
from shapegym.training.skills.tracking_errors import Errors, relative_size

_CUT_CHANCE, _PUSH_CHANCE = 0.04, 0.02  # in each skill step
_FALL_CHANCE = 0.4  # that an episode of getting up begins with a random fall
_GRACE_AFTER_CUT, _GRACE_AFTER_FALL = 10, 35  # steps
_LIFT_STEP = 0.01
_GRAVITY = 9.81


class Tracking(Task):
    """Failures, cuts and pushes come only at the end of a skill step, so that the student's latents stay whole.

    At a cut the next segment is laid where the body is, facing its way. `lift` is each body's upward pull while it
    gets up, as a share of its weight; it falls as the body succeeds, and is never above `most_lift`.
    """

    usual_steps = 7 * CONTROL_HZ
    episode_seconds = 1e6  # `finished` keeps the time, so that getting up is not interrupted
    reward_weights = MappingProxyType(
        {
            "pose": 0.22,
            "joint_angles": 0.12,
            "ground_position": 0.08,
            "trunk_height": 0.13,
            "foot_height": 0.08,
            "orientation": 0.05,
            "link_velocity": 0.2,
            "foot_slip": 0.04,
            "smoothness": 0.12,
        }
    )
    memory = MappingProxyType(
        {
            "frame": np.array(0),  # in the playlist
            "turn": np.eye(3),  # a point p of the world is at turn @ p + shift in the clip's coordinates
            "shift": np.zeros(3),
            "grace": np.array(0),  # steps for which it cannot fail
            "lift": np.array(0.0),
            "kick": np.zeros(3),  # the change of velocity through the next step
            "from_fall": np.array(False),
            "links": np.zeros((len(LINKS), 3)),  # their positions in the world, to take velocities from
            "correction": np.zeros(len(JOINTS)),
            # What the last step came to:
            **{f"{name}_reward": np.array(0.0) for name in reward_weights},
            "link_error": np.array(0.0),
            "lost": np.array(False),
            "over": np.array(False),
            "left_frame": np.array(-1),  # where it left a segment, if it did
            "left_fall": np.array(False),  # and whether that had begun with a fall
        }
    )

    def __init__(self, starts: Starts) -> None:
        self._starts, self._generator = starts, starts.generator
        self._playlist, self._reference = starts.playlist, starts.playlist.reference
        self.lift, self.most_lift = np.ones(len(starts.bodies)), 0.0

    def start(self, body: Bodies, random: Random) -> Start:  # type: ignore[override]
        playlist, reference, count = self._playlist, self._reference, len(body.rows)
        bodies, frame = self._starts.body_of_row[body.rows], self._starts.frames(body.rows)
        qpos, qvel = reference.qpos[frame].astype(float), reference.qvel[frame].astype(float)
        links = reference.links[frame] + qpos[:, None, :3]
        turn, shift = np.tile(np.eye(3), (count, 1, 1)), np.zeros((count, 3))
        falls = playlist.rising[frame] & (self._generator.random(count) < _FALL_CHANCE)
        if falls.any():
            fallen = self._starts.fallen(body.rows[falls])
            qpos[falls], qvel[falls], links[falls] = fallen.qpos, 0.0, fallen.link_position
            rotation = fallen.link_rotation[:, PELVIS]
            frame[falls] = playlist.rise_from(bodies[falls], rotation[:, 2])
            turn[falls], shift[falls] = self._placement(frame[falls], fallen.pelvis_position, rotation)
        share = self._generator.uniform(0, 1.5, count).clip(max=1) * playlist.rising[frame]
        memory = {"frame": frame, "turn": turn, "shift": shift, "links": links}
        memory |= {"from_fall": falls, "grace": _GRACE_AFTER_FALL * falls}
        return Start(qpos, qvel=qvel, memory=memory | {"lift": share * self.lift[bodies].clip(max=self.most_lift)})

    def _placement(self, frames: np.ndarray, position: Array, rotation: Array) -> tuple[np.ndarray, np.ndarray]:
        """The `turn` and `shift` that put a pelvis over the clip's at `frames`, facing most nearly its way."""
        between = self._reference.rotation[frames] @ rotation.mT
        yaw = np.arctan2(between[:, 1, 0] - between[:, 0, 1], between[:, 0, 0] + between[:, 1, 1])
        turn = np.tile(np.eye(3), (len(frames), 1, 1))
        turn[:, 0, 0] = turn[:, 1, 1] = np.cos(yaw)
        turn[:, 1, 0], turn[:, 0, 1] = np.sin(yaw), -np.sin(yaw)
        return turn, (self._reference.qpos[frames, :3] - np.vecdot(turn, position[:, None])) * (1, 1, 0)

    def advance(self, state: State, noise: Noise) -> Memory:
        memory, playlist = state.memory, self._playlist
        frame, grace = memory["frame"] + 1, memory["grace"] - 1
        velocity = (state.link_position - memory["links"]) @ memory["turn"].mT * CONTROL_HZ
        errors = Errors.of(_in_clip(state), velocity, self._reference, frame)
        terms = errors.reward_terms(state.body, memory["correction"])
        new = {f"{name}_reward": term for name, term in terms.items()}
        new |= {"frame": frame, "grace": grace, "links": state.link_position, "correction": errors.correction}
        due = state.steps % HOLD == 0
        if not due.any():
            return new | {"kick": np.zeros_like(memory["kick"]), "left_frame": np.full_like(frame, -1)}
        size, rising = relative_size(state.body), playlist.rising[frame]
        astray = errors.lost(size * np.where(rising, 1.5, 1.0)) | (state.fallen & ~playlist.on_ground[frame])
        lost = due & astray & (grace <= 0)
        over = due & (state.steps >= self.usual_steps) & ~rising
        pushed = due & (noise.uniform(0, 1) < _PUSH_CHANCE)
        kick = noise.normal(0, 0.15, 3) * (1, 1, 0) * (size * pushed)[:, None]
        new |= {"link_error": errors.mean_link_error, "lost": lost, "over": over, "kick": kick}
        return new | self._cuts(state, frame, grace, due, lost | over, noise)

    def _cuts(
        self, state: State, frame: np.ndarray, grace: np.ndarray, due: np.ndarray, ended: np.ndarray, noise: Noise
    ) -> dict[str, np.ndarray]:
        """Go on to a like frame of another segment: at the end of this one, or now and then by chance."""
        memory, playlist = state.memory, self._playlist
        at_end = due & (frame >= playlist.last[playlist.segment[frame]])
        by_chance = due & (noise.uniform(0, 1) < _CUT_CHANCE) & ~playlist.on_ground[frame] & (grace <= 0) & ~at_end
        left, cut = ended | at_end | by_chance, (at_end | by_chance) & ~ended
        following, turn, shift = frame.copy(), memory["turn"].copy(), memory["shift"].copy()
        for rows, candidates in ((cut & at_end, 128), (cut & by_chance, 12)):
            if rows.any():
                following[rows] = playlist.cut(frame[rows], candidates)
        pelvis = state.pelvis_position[cut], state.link_rotation[cut, PELVIS]
        turn[cut], shift[cut] = self._placement(following[cut], *pelvis)
        return {
            "frame": following,
            "turn": turn,
            "shift": shift,
            "grace": np.where(cut, _GRACE_AFTER_CUT, grace),
            "lift": memory["lift"] * playlist.rising[following],
            "left_frame": np.where(left, frame, -1),
            "left_fall": memory["from_fall"] & left,
            "from_fall": memory["from_fall"] & ~left,
        }

    def pushes(self, state: State) -> Sequence[Push]:
        lift, kick = state.memory["lift"], state.memory["kick"]
        pushes = Push(lift[:, None] * (0, 0, _GRAVITY), TORSO), Push(kick * CONTROL_HZ)
        return [push for push in pushes if push.acceleration.any()]

    def observe(self, state: State) -> dict[str, Array]:
        """With the body's own blocks, these are `tracker_layout`."""
        ahead = self._reference.observe(_in_clip(state), state.memory["frame"])
        return {"measurements": conditioning_vector(state.body), **ahead, "lift": state.memory["lift"][:, None]}

    def reward_terms(self, state: State) -> dict[str, Array]:
        return {name: state.memory[f"{name}_reward"] for name in self.reward_weights}

    def goal_reached(self, state: State) -> Array:
        return ~state.memory["lost"]

    def failed(self, state: State) -> Array:
        return state.memory["lost"]

    def finished(self, state: State) -> Array:
        return state.memory["over"]

    def record(self, state: State, step: Transition) -> Counter[str]:
        """Adapt the playlist and the lift to a step of the whole batch. Returns its sums for the learning curve."""
        memory, playlist, counts = state.memory, self._playlist, Counter[str]()
        if state.steps[0] % HOLD:
            return counts
        rows = np.flatnonzero(memory["left_frame"] >= 0)
        frames, lost, from_fall = (memory[name][rows] for name in ("left_frame", "lost", "left_fall"))
        playlist.record(frames, lost)
        for kind, failed, fell in zip(playlist.kind[playlist.segment[frames]], lost, from_fall, strict=True):
            name = "fall" if fell else KINDS[kind]
            counts.update({name: 1, f"{name}_kept": int(not failed)})
        # The lift comes to rest where two in three succeed.
        np.add.at(self.lift, playlist.body[frames[from_fall]], _LIFT_STEP * np.where(lost[from_fall], 2, -1))
        self.lift.clip(0.0, self.most_lift, out=self.lift)
        means = {"reward": step.reward.mean(), "error": memory["link_error"].mean(), "lift": self.lift.mean()}
        counts.update(means | dict(zip(self.reward_weights, step.reward_terms.mean(axis=0), strict=True)), checks=1)
        return counts


def _in_clip(state: State) -> State:
    """What a follower reads of `state`, in the coordinates of each row's clip. Of the rotations, only the pelvis's."""
    turn, qpos, qvel = state.memory["turn"], state.qpos.copy(), state.qvel.copy()
    links = state.link_position @ turn.mT + state.memory["shift"][:, None]
    qpos[:, :3], qvel[:, :3] = links[:, PELVIS], np.vecdot(turn, qvel[:, None, :3])
    rotation = turn[:, None] @ state.link_rotation[:, : PELVIS + 1]
    return replace(state, qpos=qpos, qvel=qvel, link_position=links, link_rotation=rotation)
