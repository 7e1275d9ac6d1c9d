"""One character that never stops: it can be pushed, re-aimed and re-shaped, and gets up again when it falls."""

from math import atan2, cos, sin

import numpy as np

from shapegym.body.anatomy import ACTION_SCALE, CONTROL_HZ, STANDING_POSE, TORSO
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import Policy, shipped_policy
from shapegym.evaluation.rollout import resolve_policy, start_episodes
from shapegym.policies.skills import HOLD
from shapegym.sim.dynamics import Dynamics
from shapegym.sim.scene import is_aloft
from shapegym.sim.state import Push, State
from shapegym.tasks.draws import Random
from shapegym.tasks.observation import conditioning_vector, named_blocks
from shapegym.tasks.reach import Reach

_ROW = np.array([0])
_FARTHEST_REACH = 1.5  # metres
_PUSH_STEPS = CONTROL_HZ // 5
_LIMP_STEPS = CONTROL_HZ // 2  # a fall finishes before getting up begins
_STEADY_STEPS = CONTROL_HZ  # on its feet for this long, it takes up its task again


class Live:
    """`policy` on `shape` in one endless episode, stepped at 30 Hz by `step`.

    After a fall, the best shipped GetUp policy acts in that episode until the body stands.
    """

    def __init__(
        self,
        policy: Policy,
        shape: BodyShape,
        task: str | None = None,
        seed: int = 0,
        dynamics: Dynamics | None = None,
    ) -> None:
        self._seed, self._dynamics, self._rescuer = seed, dynamics, shipped_policy("getup")
        self._open(policy, task, shape)
        self._hand_over(recovering=False)
        self.goal = self.episodes.goal(0)  #: (3,) or None.
        self._placed = False
        self._push, self._pushing = Push(np.zeros((1, 3))), 0
        self._decision = np.empty(0)

    def _open(self, policy: Policy, task: str | None, shape: BodyShape) -> None:
        task_id, options = resolve_policy(policy, task)[1], {"episode_seconds": 1e6, "dynamics": self._dynamics}
        self.episodes: Episodes = start_episodes(policy, task_id, [(shape, 0)], self._seed, **options)
        self._policy, self.task_id, self._layout = policy, task_id, self.episodes.observation_layout

    def _hand_over(self, recovering: bool) -> None:
        self.recovering = recovering
        self.held = 0  #: Steps for which the goal condition has held, or while recovering, the body has stood.
        self._turn = -_LIMP_STEPS if recovering else 0  # steps since the policy in charge began to act

    @property
    def shape(self) -> BodyShape:
        return self.episodes.shape(0)

    @property
    def state(self) -> State:
        return self.episodes.sim.state()

    @property
    def goal_is_aloft(self) -> bool:
        return self.goal is not None and is_aloft(self.goal, self.episodes.sim.scenery(0))

    def ground_under(self, point: np.ndarray) -> float:
        return float(self.state.ground_height(point[None])[0])

    def step(self) -> None:
        episodes = self.episodes
        if self._pushing:
            self._pushing -= 1
            episodes.sim.push(_ROW, self._push)
        if self.goal is not None:
            episodes.sim.goal[0] = self._aim()
        step = episodes.step(self._action(), observe=False)
        episodes.resume()
        self._turn += 1
        self.held = (self.held + 1) * bool((self.state.standing if self.recovering else episodes.holding())[0])
        if self.recovering:
            if self.held >= _STEADY_STEPS:
                self._hand_over(recovering=False)
        elif step.terminated[0] and self.state.fallen[0]:
            self._hand_over(recovering=True)
        elif step.terminated[0] or step.truncated[0]:  # by a rule of the task's own
            self.restart()

    def _action(self) -> np.ndarray:
        if self._turn < 0:
            return (self.state.angles - STANDING_POSE) / ACTION_SCALE
        policy = self._rescuer if self.recovering else self._policy
        if policy.skills is None or self._turn % HOLD == 0:
            blocks = named_blocks(self.episodes.observation(), self._layout)
            blocks["shape"] = conditioning_vector(self.state.body).astype(np.float32)
            self._decision = policy(np.hstack([blocks[name] for name in policy.contract["observation_layout"]]))
        return self.episodes.decode(policy.skills, self._decision) if policy.skills else self._decision

    def push(self, bearing: float, speed: float) -> None:
        """Shove the chest for 0.2 s, hard enough to give the whole body `speed` in m/s.

        `bearing` is the way it is sent, in radians to the left of where the pelvis faces.
        """
        turn = self.yaw() + bearing
        acceleration = speed * CONTROL_HZ / _PUSH_STEPS * np.array([[cos(turn), sin(turn), 0.0]])
        self._push, self._pushing = Push(acceleration, TORSO), _PUSH_STEPS

    def restart(self, shape: BodyShape | None = None) -> None:
        """Begin the task again, on `shape` if given. Only a placed goal stays."""
        self._begin(shape or self.shape, self.state.qpos[:, :2].copy(), self.yaw())

    def _begin(self, shape: BodyShape, place: np.ndarray, yaw: float) -> None:
        """On a bare floor the character stays at `place` (1, 2), facing `yaw`. A scene has its own places."""
        sim = self.episodes.sim
        self.episodes.reset(shapes=[shape])
        if not sim.has_scenes:
            sim.carry(_ROW, place, np.array([yaw]))
        self._hand_over(recovering=False)
        self._pushing = 0
        if not self._placed:
            self.goal = self.episodes.goal(0) if sim.has_scenes else self._goal_nearby()

    def reshape(self, shape: BodyShape) -> None:
        """Restart on another body. On a bare floor the goal stays, at the same share of the shoulders' height."""
        goal, before = self.goal, float(self.state.body.shoulder_height[0])
        self.restart(shape)
        if goal is not None and not self.episodes.sim.has_scenes:
            self.goal = goal * [1, 1, self.state.body.shoulder_height[0] / before]

    def place_goal(self, goal: np.ndarray) -> np.ndarray:
        """Move the goal to (3,), for all restarts, and give where it is: one that was on the ground stays on it."""
        if not self.goal_is_aloft:
            goal = np.append(goal[:2], self.ground_under(goal))
        self.goal, self.held, self._placed = goal, 0, True
        return goal

    def new_goal(self) -> None:
        """Draw a goal as the task does, around where the character is. In a scene, that takes a restart."""
        self._placed = False
        if self.episodes.sim.has_scenes:
            self.restart()
        else:
            self.goal, self.held = self._goal_nearby(), 0

    def _goal_nearby(self) -> np.ndarray | None:
        episodes = self.episodes
        goal = episodes.task.start(episodes.bodies(_ROW), Random(episodes.generators)).goal
        return None if goal is None else goal[0] + [*self.state.qpos[0, :2], 0]

    def switch(self, policy: Policy, task: str | None = None) -> None:
        """Let another policy carry on. For another task, that task starts."""
        before, saved = self.task_id, self.episodes.get_state()
        where = self.shape, self.state.qpos[:, :2].copy(), self.yaw()
        self._open(policy, task, self.shape)
        if self.task_id != before:
            self._placed = False
            self._begin(*where)
            return
        self.episodes.set_state(saved)
        if not self.recovering:
            self._hand_over(recovering=False)

    def _aim(self) -> np.ndarray:
        """The goal, or a point on the way to it: Reach policies have never seen a distant one."""
        assert self.goal is not None
        away = (self.goal - self.state.qpos[0, :3]) * [1, 1, 0]
        far = isinstance(self.episodes.task, Reach) and np.linalg.norm(away) > _FARTHEST_REACH
        return self.goal - away + _FARTHEST_REACH * away / np.linalg.norm(away) if far else self.goal

    def yaw(self) -> float:
        """Where the pelvis faces, in radians to the left of +X."""
        left = self.state.link_rotation[0, 0, :, 1]  # unlike forward, this stays level when lying on the back or front
        return atan2(-left[0], left[1])
