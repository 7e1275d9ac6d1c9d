"""The environment in which bodies follow their repertoires. It resets itself, at the end of each skill step."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from avatar.motion import Motion
from shapegym.body.anatomy import ACTION_SCALE, CONTROL_HZ, HEAD, LEFT_FOOT, RIGHT_FOOT, STANDING_POSE, TORSO
from shapegym.body.model import Sizes, build_body
from shapegym.body.shape import BodyShape
from shapegym.body.solids import HEAD_TOP
from shapegym.policies.skills import HOLD, follower_blocks
from shapegym.sim.cpu import ALL, Simulations
from shapegym.sim.simulators import MUJOCO, Engine
from shapegym.tasks.getup import GetUp
from shapegym.tasks.task import Random
from shapegym.training.skills.playlist import KINDS, RISE, Playlist
from shapegym.training.skills.repertoire import repertoire

_EPISODE_STEPS = 210
_CUT_CHANCE, _PUSH_CHANCE = 0.04, 0.02  # in each skill step
_FEET = [LEFT_FOOT, RIGHT_FOOT]
_LIFT_STEP = 0.01


def _closeness(errors: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """1 for no error, 1/2 when the root mean square of each row of `errors` is `scale`."""
    flat = errors.reshape(len(errors), -1)
    return 1 / (1 + np.vecdot(flat, flat) / (flat.shape[1] * scale**2))


def servo(sim: Simulations, target: np.ndarray) -> None:
    """Step every simulation toward PD targets (N, 28), within what an action can ask for."""
    sim.step(ALL, target.clip(STANDING_POSE - ACTION_SCALE, STANDING_POSE + ACTION_SCALE))


def knock_down(sim: Simulations, rows: np.ndarray, random: np.random.Generator) -> None:
    """Leave `rows` at rest after a fall, as GetUp starts."""
    sim.place(rows, GetUp().start(Sizes(*sim.sizes[rows].T), Random([random] * len(rows))).qpos)
    sim.drop(rows)


class Tracking:
    """A simulation for each of `shapes`. Each lives in the coordinates of its clip, and is carried over at a cut."""

    def __init__(
        self, shapes: Sequence[BodyShape], clips: Sequence[Motion], seed: Sequence[int], engine: Engine = MUJOCO
    ) -> None:
        self.random = random = np.random.default_rng(seed)
        places, count = {shape: place for place, shape in enumerate(dict.fromkeys(shapes))}, len(shapes)
        self.bodies = bodies = [build_body(shape) for shape in places]
        self.playlist = Playlist([repertoire(body, clips, random) for body in bodies], random)
        self._reference = self.playlist.reference
        self.dealt = np.array([places[shape] for shape in shapes])
        self.sim = engine.simulate([bodies[index] for index in self.dealt], threads=1)
        self._size = (self.sim.all_sizes.pelvis_height + HEAD_TOP) / 1.65
        self._frame, self._age, self._grace = np.zeros((3, count), dtype=int)
        self._from_fall = np.zeros(count, dtype=bool)
        self._residual = np.zeros((count, len(STANDING_POSE)))
        # An upward pull while getting up, as a share of body weight. Each body loses it as it succeeds.
        self.lift, self.most_lift = np.ones(len(bodies)), 0.0
        self._pull = np.zeros(count)
        self._steps = 0
        self.tally: Counter[str] = Counter()
        self._start(np.arange(count))
        self._age[:] = random.integers(_EPISODE_STEPS, size=count)
        self._links = self.sim.state().link_position.copy()

    def observe(self) -> np.ndarray:
        blocks = follower_blocks(self.sim.state(), self._reference, self._frame)
        return np.concatenate([*blocks.values(), self._pull[:, None]], axis=1, dtype=np.float32)

    def step(self, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Apply PD targets (N, 28). Returns the rewards, which episodes failed, and which were cut short."""
        reference, size = self._reference, self._size
        servo(self.sim, target)
        self._frame += 1
        self._steps += 1
        state, frame = self.sim.state(), self._frame
        qpos, links = reference.qpos[frame], reference.links[frame]
        drift = state.pelvis_position - qpos[:, :3]
        pose_error = state.link_position - state.pelvis_position[:, None] - links
        height_error = pose_error[:, :, 2] + drift[:, 2:]
        velocity = (state.link_position - self._links) * CONTROL_HZ
        velocity_error = velocity - (links - reference.links[frame - 1]) * CONTROL_HZ - reference.qvel[frame, None, :3]
        turn_error = state.link_rotation[:, 0] - reference.rotation[frame]
        residual = target - qpos[:, 7:]
        slip = velocity[:, _FEET, :2] * (state.touching[:, _FEET, None] > 1)
        reward = (
            0.22 * _closeness(pose_error, 0.035 * size)
            + 0.12 * _closeness(state.angles - qpos[:, 7:], 0.17)
            + 0.08 * _closeness(drift[:, :2], 0.1 * size)
            + 0.13 * _closeness(height_error[:, : HEAD + 1], 0.04 * size)
            + 0.08 * _closeness(height_error[:, _FEET], 0.02 * state.body.legs)
            + 0.05 * _closeness(turn_error, 0.1)
            + 0.2 * _closeness(velocity_error, 0.2 * np.sqrt(size))
            + 0.04 * _closeness(slip, 0.15)
            + 0.12 * _closeness(residual - self._residual, 0.15)
        )
        self._residual = residual
        failed = truncated = np.zeros(len(frame), dtype=bool)
        if self._steps % HOLD == 0:
            self._age += HOLD
            self._grace -= HOLD
            on_ground, mean_error = self.playlist.on_ground[frame], state.norm(pose_error).mean(axis=1)
            slack = size * np.where(self.playlist.kind[self.playlist.segment[frame]] == RISE, 1.5, 1.0)
            lost = (mean_error > 0.25 * slack) | (state.norm(drift) > 0.55 * slack)
            lost |= np.abs(height_error[:, : HEAD + 1]).max(axis=1) > 0.23 * slack
            lost |= np.abs(turn_error).max(axis=(1, 2)) > 1.3  # facing the wrong way
            failed = (lost | (state.fallen & ~on_ground)) & (self._grace <= 0)
            self.tally.update(error=mean_error.mean(), reward=reward.mean(), checks=1)
            truncated = self._move_on(failed)
        self._links[:] = self.sim.state().link_position
        return reward, failed, truncated

    def _move_on(self, failed: np.ndarray) -> np.ndarray:
        playlist, frame, random = self.playlist, self._frame, self.random
        segment = playlist.segment[frame]
        rising = playlist.kind[segment] == RISE
        finished = frame >= playlist.last[segment]
        truncated = (self._age >= _EPISODE_STEPS) & ~failed & ~rising
        restless = (random.random(len(frame)) < _CUT_CHANCE) & ~playlist.on_ground[frame] & (self._grace <= 0)
        ended = failed | truncated | finished | restless
        playlist.record(frame[ended], failed[ended])
        for row in np.flatnonzero(ended):
            name = "fall" if self._from_fall[row] else KINDS[playlist.kind[segment[row]]]
            self.tally.update({name: 1, f"{name}_kept": int(not failed[row])})
            if self._from_fall[row]:  # settles where two in three succeed
                self.lift[self.dealt[row]] += _LIFT_STEP * (2 if failed[row] else -1)
        self.lift.clip(0.0, self.most_lift, out=self.lift)
        self._from_fall[ended] = False
        going = ~(failed | truncated)
        for rows, candidates in ((finished & going, 128), (restless & going & ~finished, 12)):
            if rows.any():
                self._cut_to(np.flatnonzero(rows), playlist.cut(frame[rows], candidates), grace=10)
        if not going.all():
            self._start(np.flatnonzero(~going))
        pushed = np.flatnonzero((random.random(len(frame)) < _PUSH_CHANCE) & going)
        self.sim.qvel[pushed, :2] += random.normal(0, 0.15, (len(pushed), 2)) * self._size[pushed, None]
        self._pull *= playlist.kind[playlist.segment[frame]] == RISE
        self.sim.external_force[:, TORSO, 2] = 9.81 * self.sim.all_sizes.mass * self._pull
        return truncated

    def _start(self, rows: np.ndarray) -> None:
        playlist, random = self.playlist, self.random
        self._frame[rows] = frames = playlist.draw(self.dealt[rows], 1, rises=True)[:, 0]
        self.sim.place(rows, self._reference.qpos[frames], self._reference.qvel[frames])
        self._age[rows] = self._grace[rows] = self._residual[rows] = 0
        share = random.uniform(0, 1.5, len(rows)).clip(max=1)
        self._pull[rows] = share * self.lift[self.dealt[rows]].clip(max=self.most_lift)
        fallen = rows[(playlist.kind[playlist.segment[frames]] == RISE) & (random.random(len(rows)) < 0.4)]
        if len(fallen):
            knock_down(self.sim, fallen, random)
            up = self.sim.state(fallen).link_rotation[:, 0, 2]
            self._cut_to(fallen, playlist.rise_from(self.dealt[fallen], up), grace=35)
            self._from_fall[fallen] = True

    def _cut_to(self, rows: np.ndarray, frames: np.ndarray, grace: int) -> None:
        self._frame[rows], self._grace[rows] = frames, grace
        turn = self._reference.rotation[frames] @ self.sim.state(rows).link_rotation[:, 0].mT
        yaw = np.arctan2(turn[:, 1, 0] - turn[:, 0, 1], turn[:, 0, 0] + turn[:, 1, 1])
        self.sim.carry(rows, self._reference.qpos[frames, :2], yaw)
