"""One character that never stops: it can be pushed, re-aimed and re-shaped, and gets up again when it falls."""

from math import atan2, cos, sin

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, TORSO
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import Policy, shipped_policy
from shapegym.evaluation.rollout import resolve_policy, start_episodes
from shapegym.policies.skills import HOLD
from shapegym.sim.state import State
from shapegym.tasks.reach import Reach
from shapegym.tasks.task import Random

_ROW = np.array([0])
_FARTHEST_REACH = 1.5  # metres
_PUSH_STEPS = CONTROL_HZ // 5
_LIMP_STEPS = CONTROL_HZ // 2  # a fall finishes before getting up begins
_STEADY_STEPS = CONTROL_HZ  # on its feet for this long, it takes up its task again


class _Driver:
    """A policy and the endless episode that it acts in."""

    def __init__(self, policy: Policy, task: str | None, shape: BodyShape, seed: int) -> None:
        self.policy, self.task_id = policy, resolve_policy(policy, task)[1]
        self.episodes: Episodes = start_episodes(policy, self.task_id, [(shape, 0)], seed, episode_seconds=1e6)
        self.sim = self.episodes.sim
        self._decision = np.empty(0)

    def step(self) -> bool:
        """Advance by one control step, and say whether that ended the episode."""
        episodes, skills = self.episodes, self.episodes.skills
        if skills is None or episodes.clock[0] % HOLD == 0:
            self._decision = self.policy(episodes.observe(self.sim.state()))
        step = episodes.step(episodes.decode(skills, self._decision) if skills else self._decision, observe=False)
        return bool(step.terminated[0] or step.truncated[0])

    def take_over(self, other: "_Driver") -> None:
        """Carry on from where `other`'s body is, mid-movement."""
        qpos, qvel, target = other.sim.qpos.copy(), other.sim.qvel.copy(), other.sim.target.copy()
        self.episodes.reset(shapes=[other.episodes.shape(0)])
        self.sim.place(_ROW, qpos, qvel)
        self.sim.target[:] = self.sim.previous_target[:] = target


class Live:
    """`policy` on `shape`, stepped at 30 Hz by `step`. After a fall, the best shipped GetUp policy takes over."""

    def __init__(self, policy: Policy, shape: BodyShape, task: str | None = None, seed: int = 0) -> None:
        self._seed = seed
        self._own = self._driver = _Driver(policy, task, shape, seed)
        self._rescuer = _Driver(shipped_policy("getup"), None, shape, seed)
        self.goal = self._own.episodes.goal(0)  #: (3,) or None.
        self._placed = False
        self.held = 0  #: Steps for which the goal condition has held.
        self._limp = self._pushing = 0
        self._force = np.zeros(3)

    @property
    def task_id(self) -> str:
        return self._own.task_id

    @property
    def shape(self) -> BodyShape:
        return self._driver.episodes.shape(0)

    @property
    def state(self) -> State:
        return self._driver.sim.state()

    @property
    def recovering(self) -> bool:
        return self._driver is self._rescuer

    def step(self) -> None:
        driver = self._driver
        driver.sim.external_force[0, TORSO] = self._force if self._pushing else 0.0
        self._pushing = max(self._pushing - 1, 0)
        if self._limp:
            self._limp -= 1
            driver.sim.step(_ROW, driver.sim.qpos[:, 7:].copy())
            return
        if self.goal is not None:
            driver.sim.goal[0] = self._aim()
        ended = driver.step()
        self.held = (self.held + 1) * bool(driver.episodes.holding()[0])
        if ended:
            self._hand_to(self._rescuer)
            self._limp = _LIMP_STEPS
        elif self.recovering and self.held >= _STEADY_STEPS:
            self._hand_to(self._own)

    def push(self, bearing: float, speed: float) -> None:
        """Shove the chest for 0.2 s, hard enough to give the whole body `speed` in m/s.

        `bearing` is the way it is sent, in radians to the left of where the pelvis faces.
        """
        turn, mass = self.yaw() + bearing, self.state.body.mass[0]
        self._force = mass * speed * CONTROL_HZ / _PUSH_STEPS * np.array([cos(turn), sin(turn), 0.0])
        self._pushing = _PUSH_STEPS

    def restart(self, shape: BodyShape | None = None) -> None:
        """Begin the task again where the character is, on `shape` if given. Only a placed goal stays."""
        place, yaw = self.state.qpos[:, :2].copy(), self.yaw()
        self._own.episodes.reset(shapes=[shape or self.shape])
        self._own.sim.carry(_ROW, place, np.array([yaw]))
        self._driver, self._limp, self._pushing = self._own, 0, 0
        self.held = 0
        if not self._placed:
            self.new_goal()

    def reshape(self, shape: BodyShape) -> None:
        """Restart on another body. The goal stays, at the same share of the shoulders' height."""
        goal, before = self.goal, float(self.state.body.shoulder_height[0])
        self.restart(shape)
        if goal is not None:
            self.goal = goal * [1, 1, self.state.body.shoulder_height[0] / before]

    def place_goal(self, goal: np.ndarray) -> None:
        """Move the goal to (3,), where it stays through restarts."""
        self.goal, self.held, self._placed = goal, 0, True

    def new_goal(self) -> None:
        """Draw a goal as the task does, around where the character is."""
        episodes, self._placed = self._own.episodes, False
        goal = episodes.task.start(self.state.body, Random(episodes.generators)).goal
        self.goal, self.held = None if goal is None else goal[0] + [*self.state.qpos[0, :2], 0], 0

    def switch(self, policy: Policy, task: str | None = None) -> None:
        """Let another policy carry on. For another task, that task starts."""
        before, self._own = self.task_id, _Driver(policy, task, self.shape, self._seed)
        if self.task_id != before:
            self._placed = False
            self.restart()
        elif not self.recovering:
            self._hand_to(self._own)

    def _aim(self) -> np.ndarray:
        """The goal, or a point on the way to it: Reach policies have never seen a distant one."""
        assert self.goal is not None
        away = (self.goal - self.state.qpos[0, :3]) * [1, 1, 0]
        far = isinstance(self._own.episodes.task, Reach) and np.linalg.norm(away) > _FARTHEST_REACH
        return self.goal - away + _FARTHEST_REACH * away / np.linalg.norm(away) if far else self.goal

    def _hand_to(self, driver: _Driver) -> None:
        driver.take_over(self._driver)
        self._driver, self.held = driver, 0

    def yaw(self) -> float:
        """Where the pelvis faces, in radians to the left of +X."""
        left = self.state.link_rotation[0, 0, :, 1]  # unlike forward, this stays level when lying on the back or front
        return atan2(-left[0], left[1])
