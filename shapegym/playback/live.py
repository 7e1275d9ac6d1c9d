"""One character that never stops: it can be pushed, re-aimed and re-shaped, and gets up again when it falls."""

from math import cos, sin

import numpy as np

from shapegym.body.anatomy import ACTION_SCALE, CONTROL_HZ, PELVIS, STANDING_POSE, TORSO
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import Policy, shipped_policy
from shapegym.evaluation.rollout import resolve_policy, start_episodes
from shapegym.motions.clips import Clip
from shapegym.playback.performance import Performance, yaw_of
from shapegym.policies.skills import HOLD
from shapegym.sim.dynamics import Dynamics
from shapegym.sim.scene import Scenery, is_aloft
from shapegym.sim.state import Memory, Push, State
from shapegym.tasks.draws import Random
from shapegym.tasks.observation import conditioning_vector, named_blocks
from shapegym.tasks.reach import Reach
from shapegym.tasks.steer import command
from shapegym.tasks.task import speed_scale

_ROW = np.array([0])
_FARTHEST_REACH = 1.5  # metres
_PUSH_STEPS = CONTROL_HZ // 5
_LIMP_STEPS = CONTROL_HZ // 2  # a fall finishes before getting up begins
_STEADY_STEPS = CONTROL_HZ  # on its feet for this long, it takes up its task again


class Live:
    """`policy` on `shape` in one endless episode, stepped at 30 Hz by `step`.

    After a fall, the best shipped GetUp policy acts in that episode until the body stands. A clip is performed in an
    episode of its own, after which the task carries on.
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
        self.performance: Performance | None = None
        self._command: Memory = {}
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
    def _shown(self) -> Episodes:
        return self.performance.episodes if self.performance else self.episodes

    @property
    def state(self) -> State:
        return self._shown.sim.state()

    @property
    def scenery(self) -> Scenery | None:
        return self._shown.sim.scenery(0)

    @property
    def arrows(self) -> np.ndarray:
        """(K, 3) the task's commands, as it draws them."""
        arrows = self._shown.arrows()
        return np.empty((0, 3)) if arrows is None else arrows[0]

    @property
    def in_charge(self) -> Policy:
        """The policy that is acting."""
        return self.performance.tracker if self.performance else self._rescuer if self.recovering else self._policy

    @property
    def goal_is_aloft(self) -> bool:
        return self.goal is not None and is_aloft(self.goal, self.episodes.sim.scenery(0))

    @property
    def is_stuck(self) -> bool:
        """Whether twice the task's time has passed in a scene, where a mistake may be one that cannot be undone."""
        episodes = self._shown
        return episodes.sim.has_scenes and episodes.clock[0] > 2 * CONTROL_HZ * episodes.task.episode_seconds

    def ground_under(self, point: np.ndarray) -> float:
        return float(self.state.ground_height(point[None])[0])

    def step(self) -> None:
        episodes = self.episodes
        if self._pushing:
            self._pushing -= 1
            self._shown.sim.push(_ROW, self._push)
        if self.performance:
            if not self.performance.step():
                self._end_performance()
            return
        if self.goal is not None:
            episodes.sim.goal[0] = self._aim()
        step = episodes.step(self._action(), observe=False)
        episodes.resume()
        self._obey()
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
        policy = self.in_charge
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

    @property
    def is_steered(self) -> bool:
        return bool(self._command)

    def steer(self, speed: float, bearing: float, facing: float) -> None:
        """In Steer, hold this command until `let_go`: m/s, and world angles in radians."""
        self._command = command(np.array([speed]), np.array([bearing]), np.array([facing]), self.state.body)
        self._obey()

    def let_go(self) -> None:
        """Leave the next command to the task."""
        self._command = {}

    def _obey(self) -> None:
        for name, value in self._command.items():
            self.episodes.sim.memory[name][:] = value

    def perform(self, clip: Clip, tracker: Policy) -> None:
        """Cut to the first pose of `clip`, where the character is, and have `tracker` follow it to its end."""
        place = self.state.qpos[0, :2].copy()
        self.performance, self.held = Performance(tracker, clip, self.shape, place, self.yaw(), self._dynamics), 0

    def _end_performance(self) -> None:
        """On a bare floor the task takes the body as it is, and a scene starts again."""
        sim, state = self.episodes.sim, self.state
        if sim.has_scenes:
            self.restart()
            return
        self.performance = None
        sim.place(_ROW, state.qpos, state.qvel)
        self._hand_over(recovering=bool(state.fallen[0]))

    def restart(self, shape: BodyShape | None = None) -> None:
        """Begin the task again, on `shape` if given. Only a placed goal stays."""
        self._begin(shape or self.shape, self.state.qpos[:, :2].copy(), self.yaw())

    def _begin(self, shape: BodyShape, place: np.ndarray, yaw: float) -> None:
        """On a bare floor the character stays at `place` (1, 2), facing `yaw`. A scene has its own places."""
        sim = self.episodes.sim
        self.performance = None
        self.episodes.reset(shapes=[shape])
        self._obey()
        if not sim.has_scenes:
            sim.carry(_ROW, place, np.array([yaw]))
        self._hand_over(recovering=False)
        self._pushing = 0
        if not self._placed:
            self.goal = self.episodes.goal(0) if sim.has_scenes else self._goal_nearby()

    def reshape(self, shape: BodyShape) -> None:
        """Restart on another body. On a bare floor the goal stays, at the same share of the shoulders' height."""
        goal, before = self.goal, float(self.state.body.shoulder_height[0])
        speed_before = speed_scale(self.state.body)
        self.restart(shape)
        if self._command:
            faster = speed_scale(self.state.body) / speed_before
            self._command = {**self._command, "velocity": self._command["velocity"] * faster}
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
            self._placed, self._command = False, {}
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
        return yaw_of(self.state.link_rotation[0, PELVIS])
