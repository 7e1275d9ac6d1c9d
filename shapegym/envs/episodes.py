"""The one implementation behind every environment: a batch of episodes of one task."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from shapegym.body.anatomy import ACTION_SCALE, CONTROL_HZ, JOINTS, STANDING_POSE, TORSO
from shapegym.body.model import CONDITIONING_SIZE, Body, build_body
from shapegym.body.selection import Shapes, resolve_shapes
from shapegym.body.shape import BodyShape
from shapegym.envs.keywords import cut_at, episode_steps, made_task, merged_weights
from shapegym.envs.perturbation import Perturbation
from shapegym.envs.shapes import Continuous, Dealt, Distribution, Ranges, Weights, shape_distribution
from shapegym.envs.snapshot import Snapshot
from shapegym.envs.transition import Transition
from shapegym.policies.residual import with_residual
from shapegym.policies.skills import HOLD, Skills
from shapegym.sim.cpu import ALL, Rows, Work, all_of, any_of
from shapegym.sim.dynamics import Dynamics, Factors
from shapegym.sim.scene import Scenes
from shapegym.sim.simulators import Engine
from shapegym.sim.state import Array, Memory, Push, State
from shapegym.tasks.checked import CheckedTask
from shapegym.tasks.draws import Noise, episode_key
from shapegym.tasks.getup import GetUp
from shapegym.tasks.location import Location
from shapegym.tasks.observation import conditioning_vector, named_blocks, observe_body
from shapegym.tasks.reach import Reach
from shapegym.tasks.task import Bodies, Random, Task, standing_start

OBSERVATION_LIMIT = 1000.0
_GRAVITY = 9.81
# Arrays, so that the step of a batch of one neither broadcasts nor converts Python's numbers.
_SCALE_ROW, _STANDING_ROW = ACTION_SCALE[None], STANDING_POSE[None]
_LOWEST, _HIGHEST, _ONE = np.array(-1.0), np.array(1.0), np.array(1)
_OPTIONAL = ("arrange", "ground_height", "advance", "pushes", "finished", "succeeded")
_PURE = (GetUp, Location, Reach)  # whose rewards depend on the state alone; a subclass's may not
_SAVED = ("generators", "_turns", "_keys", "_held", "_running", "_started", "_has_goal", "_lifted", "_perturbation")


class Episodes:
    """`count` episodes of a task. It steps and resets the rows it is told to, and never resets by itself.

    Bodies are dealt out in turn from `shapes` (all 35 by default), or drawn anew at each reset given `randomize`,
    `weights` or `ranges`. `conditioning` appends the body's measurements to the observation. With `skills`,
    actions are that embedding's latents, at 6 Hz, and then with `residual` corrections of up to so many radians.
    `threads` defaults to every core, and never changes a result.
    `max_episode_steps` cuts an episode short after that many decisions, as Gymnasium's `TimeLimit` does.
    `dynamics` varies the physics, delays actions, adds noise to what is sensed, and pushes the body.

    `simulator` is "mujoco", or one of MJX's implementations, "jax" and "warp". By default it is "mujoco" on the
    `device` "cpu" and "jax" on "cuda". Other keywords are the task's own, such as Track's `motions`.
    """

    def __init__(
        self,
        task: Task | type[Task],
        count: int,
        *,
        shapes: Shapes | None = None,
        weights: Weights | None = None,
        ranges: Ranges | None = None,
        randomize: bool = False,
        conditioning: bool = False,
        skills: str | os.PathLike[str] | Skills | None = None,
        residual: float = 0.0,
        dynamics: Dynamics | Mapping[str, Any] | str | None = None,
        reward_weights: Mapping[str, float] | None = None,
        episode_seconds: float | None = None,
        max_episode_steps: int | None = None,
        device: str = "cpu",
        simulator: str | None = None,
        integrator: str = "discrete",
        threads: int | None = None,
        **task_arguments: Any,
    ) -> None:
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"The number of environments must be a whole number from 1 up, not {count!r}")
        self.task = made_task(task, task_arguments)
        self._checked = CheckedTask(self.task)
        self.count = count
        self.conditioning = conditioning
        if residual and skills is None:
            raise ValueError("A residual corrects a skill decoder's actions: give skills with it")
        self.skills = None if skills is None else with_residual(skills, residual)
        self.reward_weights = merged_weights(self.task, reward_weights or {})
        self.length = episode_steps(self.task.episode_seconds if episode_seconds is None else episode_seconds)
        self._cut_at = cut_at(max_episode_steps, HOLD if self.skills else 1)
        engine = Engine.choose(device, simulator, integrator)
        self._scenes = Scenes(self.task.scene, integrator) if self._checked.has("scene") else None
        if engine.simulator != "mujoco" and (reason := "has a scene" if self._scenes else self.task.not_on_mjx):
            name = type(self.task).__name__
            raise ValueError(f"{name} {reason}, so MJX cannot run it: leave out device and simulator")
        self.dynamics = Dynamics.of(dynamics)
        self._perturbation = Perturbation(self.dynamics, count)
        self._perturbed = bool(self.dynamics.changes())
        self._has = {member: self._checked.has(member) for member in _OPTIONAL}
        self._replayed = count == 1 and type(self.task) in _PURE and engine.simulator == "mujoco"
        self.integrator = integrator
        self.randomize = randomize or weights is not None or ranges is not None
        self.distribution: Distribution = Dealt(())
        self.set_shapes(shapes, weights, ranges)
        first = self.distribution.shapes
        bodies = [self._body(first[row % len(first)]) for row in range(count)]
        self.sim = engine.simulate(bodies, threads)
        memory = {name: np.repeat([value], count, axis=0) for name, value in self.task.memory.items()}
        self.sim.keep(memory, self.task.ground_height if self._has["ground_height"] else None)
        self.visited: set[BodyShape | Continuous] = set()  # every shape or range that a reset could have drawn
        self._has_goal = False
        # A training aid: an upward pull on the torsos of these shapes, as a share of body weight, from their
        # next reset. Half that share of their episodes start standing instead.
        self.lift: Mapping[BodyShape, float] = {}
        self._lifted = np.zeros((count, 3))  # each episode's share of that, as an acceleration
        self._keys = np.zeros(count, dtype=np.uint64)  # of each episode's `Noise`
        self._started = np.zeros(count, dtype=bool)
        self._held = np.zeros(count, dtype=int)  # consecutive steps on which the goal condition held
        self._running = np.zeros(count, dtype=bool)
        self._weights = np.array(list(self.reward_weights.values()))
        self._rows = np.arange(count)
        self.generators = np.random.default_rng().spawn(count)

    def _body(self, shape: BodyShape) -> Body:
        return self._scenes(shape) if self._scenes else build_body(shape, self.integrator)

    @property
    def clock(self) -> np.ndarray:
        """(N,) the steps taken in each episode."""
        return self.sim.steps

    @property
    def drawn_dynamics(self) -> dict[str, np.ndarray]:
        """(N,) each episode's value of each field of `dynamics`."""
        return deepcopy(self._perturbation.drawn)

    @property
    def observation_layout(self) -> dict[str, int]:
        """Each block's name and width, in order."""
        with np.errstate(all="ignore"):  # before the first reset the state is all zeros
            return {name: block.shape[1] for name, block in self._blocks(self.sim.state(self._rows[:1])).items()}

    @property
    def observation_space(self) -> gym.spaces.Box:
        size = sum(self.observation_layout.values())
        return gym.spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (size,), np.float32)

    @property
    def action_space(self) -> gym.spaces.Box:
        return gym.spaces.Box(-1.0, 1.0, (self.skills.latent_size if self.skills else len(JOINTS),), np.float32)

    @property
    def decisions_a_second(self) -> int:
        return CONTROL_HZ // HOLD if self.skills else CONTROL_HZ

    def shape(self, row: int) -> BodyShape:
        return self.sim.bodies[row].shape

    def set_shapes(
        self, shapes: Shapes | None = None, weights: Weights | None = None, ranges: Ranges | None = None
    ) -> None:
        """Change the bodies that episodes get from their next reset on."""
        self.distribution = shape_distribution(
            shapes,
            weights,
            ranges,
            randomize=self.randomize,
            integrator=self.integrator,
            before=self.distribution.shapes,
        )
        self._turns = list(range(self.count))

    def choose_shape(self, shape: BodyShape) -> BodyShape:
        """Take a reset's `shape` option, which lasts unless bodies are drawn at random, and give it checked."""
        (shape,) = resolve_shapes([shape])
        self._body(shape)
        if isinstance(self.distribution, Dealt):
            self.set_shapes(shape)
        return shape

    def seed(self, seeds: Sequence[int | None]) -> None:
        """Restart each row's random stream from its seed, or leave it as it is for None."""
        if len(seeds) != self.count:
            raise ValueError(f"There are {self.count} environments but {len(seeds)} seeds")
        for row, seed in enumerate(seeds):
            if seed is not None:
                self.generators[row], self._turns[row] = np.random.default_rng(seed), row

    def reset(self, rows: Rows = ALL, shapes: Sequence[BodyShape] | None = None) -> np.ndarray:
        """Start new episodes, on `shapes` this once if given, and return their observations."""
        ids = self._rows[rows]
        self.visited.update(self.distribution.support if shapes is None else shapes)
        generators = [self.generators[row] for row in ids]
        wanted = list(map(self._draw_shape, ids.tolist()) if shapes is None else shapes)
        if self._perturbed or self._has["advance"]:
            self._keys[ids] = [episode_key(generator) for generator in generators]
        self._fit(
            ids, wanted, self._perturbation.draw(ids, self._keys[ids]) if self._perturbed else [Factors()] * len(ids)
        )
        start = self._checked.start(self.bodies(ids), Random(generators), self.sim.layout.props)
        self._has_goal = start.goal is not None
        self.sim.goal[ids] = 0.0 if start.goal is None else start.goal
        self._remember(ids, {**self.task.memory, **start.memory})
        self._arrange(ids)
        self.sim.place(ids, start.qpos, start.qvel, start.props)
        if start.drop:
            self.sim.drop(ids)
        self._lifted[ids] = 0.0
        if self.lift:
            self._aid(ids)
        if self._perturbation.delays:
            self._perturbation.hold(ids, self.sim.target[ids])
        self.clock[ids] = self._held[ids] = 0
        self._running[ids] = self._started[ids] = True
        return self.observation(rows)

    def _fit(self, ids: np.ndarray, shapes: Sequence[BodyShape], factors: Sequence[Factors]) -> None:
        """Give these rows the models of `shapes` under `factors`, where they have others."""
        wanted = zip(ids.tolist(), shapes, factors, strict=True)
        new = [
            (row, shape, each)
            for row, shape, each in wanted
            if (shape, each) != (self.shape(row), self.sim.factors[row])
        ]
        if new:
            rows, shapes, factors = zip(*new, strict=True)
            self.sim.set_bodies(rows, [self._body(shape) for shape in shapes], factors)

    def _arrange(self, ids: np.ndarray) -> None:
        """Give each of these rows the terrain that its memory describes, in a task whose terrain varies."""
        if self._scenes and self._has["arrange"]:
            rows = ids.tolist()
            scenes = [self._scenes(self.shape(row)) for row in rows]
            boxes = self._checked.arrange(self.sim.state(ids), len(scenes[0].boxes))
            arranged = [scene.arranged(each) for scene, each in zip(scenes, boxes, strict=True)]
            self.sim.set_bodies(rows, arranged, [self.sim.factors[row] for row in rows])

    def bodies(self, ids: np.ndarray) -> Bodies:
        """What a task's `start` is told about these rows."""
        body = Bodies(*self.sim.sizes[ids].T)
        body.shapes, body.rows = [self.shape(row) for row in ids.tolist()], ids
        if self._scenes:
            body.scenes = [self._scenes(shape) for shape in body.shapes]
        return body

    def get_state(self) -> Snapshot:
        """A copy of all that decides how the episodes go on, and how the next ones begin."""
        if not self._started.all():
            raise gym.error.ResetNeeded("Call reset() before get_state()")
        own = deepcopy({name: getattr(self, name) for name in _SAVED})
        shapes, factors = tuple(map(self.shape, range(self.count))), tuple(self.sim.factors)
        return Snapshot(self._setup(), shapes, factors, self.sim.save(), own, self.task.get_state())

    def set_state(self, saved: Snapshot) -> np.ndarray:
        """Go back to what `get_state` gave, here or in another batch made alike, and return the observations."""
        Snapshot.require(saved, self._setup())
        self._fit(self._rows, saved.shapes, saved.factors)
        self._remember(ALL, {name: saved.simulations[f"memory/{name}"] for name in self.task.memory})
        self._arrange(self._rows)
        self.sim.restore(saved.simulations)
        vars(self).update(deepcopy(saved.episodes))
        self._remember(ALL, self.task.set_state(saved.task, self.bodies(self._rows)))
        self.visited.update(saved.shapes)
        return self.observation()

    def _setup(self) -> dict[str, Any]:
        """What two batches must share for one to take the other's state."""
        return {"task": type(self.task).__qualname__, "number of environments": self.count, "dynamics": self.dynamics}

    def observation(self, rows: Rows = ALL) -> np.ndarray:
        """(n, size) what a policy senses now."""
        exact = self.sim.replay(self.observe) if self._replayed else self.observe(self.sim.state(rows))
        return self._sensed(exact, rows)

    def _sensed(self, observation: np.ndarray, rows: Rows) -> np.ndarray:
        self._finite(observation, rows, "observe")
        return (
            observation + self.sensing_errors(observation.shape[1], rows) if self._perturbation.blurs else observation
        )

    def sensing_errors(self, size: int, rows: Rows = ALL) -> np.ndarray:
        """(n, size) the noise on this step's observations. The shape is known, not sensed, and has none."""
        errors = self._perturbation.errors(rows, self._keys[rows], self.clock[rows], size)
        if self.conditioning:
            errors[:, -CONDITIONING_SIZE:] = 0.0
        return errors

    def _finite(self, values: np.ndarray, rows: Rows, member: str) -> np.ndarray:
        """Only if `values` show that the task's `member` gave a NaN or an infinity is it searched."""
        if not all_of(np.isfinite(values)):
            self._checked.require_finite(self.sim.state(rows), member)
        return values

    def _remember(self, rows: Rows, values: Memory) -> None:
        for name, value in values.items():
            self.sim.memory[name][rows] = value

    def _aid(self, ids: np.ndarray) -> None:
        lift = np.array([self.lift.get(self.shape(row), 0.0) for row in ids])
        self._lifted[ids, 2] = lift * _GRAVITY
        # Some start standing instead, unaided, so that what to get up into is known early.
        upright = ids[Random([self.generators[row] for row in ids]).uniform(0.0, 2.0) < lift]
        if len(upright):
            random = Random([self.generators[row] for row in upright])
            self.sim.place(upright, standing_start(self.bodies(upright), random))
            self._lifted[upright] = 0.0

    def _draw_shape(self, row: int) -> BodyShape:
        turn = self._turns[row]
        if self.count < len(self.distribution.shapes):  # deal on, so that a few simulations still see every shape
            self._turns[row] += self.count
        return self.distribution.draw(turn, self.generators[row])

    def act(
        self,
        actions: Any,
        rows: Rows = ALL,
        watch: Callable[[Rows], None] | None = None,
        *,
        observe: bool = True,
        meanwhile: Work = None,
    ) -> Transition:
        """Carry out one decision from `action_space`. `watch` is told which rows moved after each control step.

        `meanwhile` is called once, on MJX while the device works, and may reset other rows.
        """
        if self.skills is None:
            transition = self.step(actions, rows, observe=observe, meanwhile=meanwhile)
            if watch:
                self.sim.fetch(rows)
                watch(rows)
            return transition
        latents, moving = self._latents(self.skills, actions, rows), rows
        within: Rows = ALL
        for count in range(HOLD):
            decoded = self._decode(self.skills, latents[within], moving)
            step = self.step(decoded, moving, observe=False, meanwhile=None if count else meanwhile)
            if count == 0:
                total = step
            else:
                total.extend(within, step)
            if watch:
                self.sim.fetch(moving)
                watch(moving)
            going = self._running[rows]
            if not any_of(going):
                break
            if not all_of(going):
                within, moving = np.flatnonzero(going), self._rows[rows][going]
        if not observe:
            return total
        return replace(total, observation=self._sensed(self._compute(self.observe, rows), rows))

    def decode(self, skills: Skills, latents: Any, rows: Rows = ALL) -> np.ndarray:
        """The actions (n, 28) that `skills` takes now for `latents`, which are clipped to [-1, 1]."""
        return self._decode(skills, self._latents(skills, latents, rows), rows)

    def _decode(self, skills: Skills, latents: np.ndarray, rows: Rows) -> np.ndarray:
        state = self.sim.state(rows)
        if not self._perturbation.blurs:
            return skills.decode(state, latents)
        blocks = observe_body(state)  # which begin the observation, so the decoder has the policy's errors
        layout = {name: block.shape[1] for name, block in blocks.items()}
        errors = named_blocks(
            self._perturbation.errors(rows, self._keys[rows], state.steps, sum(layout.values())), layout
        )
        return skills.decode(state, latents, {name: block + errors[name] for name, block in blocks.items()})

    def _latents(self, skills: Skills, latents: Any, rows: Rows) -> np.ndarray:
        return self.checked(latents, skills.latent_size, rows).clip(-1.0, 1.0)

    def step(self, actions: Any, rows: Rows = ALL, *, observe: bool = True, meanwhile: Work = None) -> Transition:
        """Advance by 1/30 s under `actions` (n, 28), which are clipped to [-1, 1]."""
        target = np.minimum(self.checked(actions, len(JOINTS), rows), _HIGHEST)
        np.maximum(target, _LOWEST, out=target)
        target *= _SCALE_ROW
        target += _STANDING_ROW
        sim = self.sim
        if self._perturbed or self.lift or self._has["pushes"]:
            self._push(rows)
            target = self._perturbation.delayed(rows, target) if self._perturbation.delays else target
        diverged = sim.step(rows, target, meanwhile)
        sim.steps[rows] = clock = sim.steps[rows] + _ONE
        if self._has["advance"]:
            self._remember(rows, self._checked.advance(sim.state(rows), Noise(self._keys[rows], clock)))
        terms, reached, failed, finished, succeeded, observation = self._compute(self._assess, rows, observe)
        terms = np.asarray(terms, dtype=float)
        self._held[rows] = held = (self._held[rows] + _ONE) * reached.astype(int)
        terminated = diverged if failed is None else diverged | failed
        truncated = clock >= self.length if finished is None else (clock >= self.length) | finished
        if self._cut_at or any_of(truncated) or any_of(terminated):
            if succeeded is None:
                succeeded = held >= CONTROL_HZ if finished is None else finished
            success = truncated & succeeded & ~terminated
            truncated = (truncated | (clock >= (self._cut_at or np.inf))) & ~terminated
            self._running[rows] = ~(terminated | truncated)
        else:  # the usual step of a small batch
            success = truncated.copy()
        reward = self._finite(np.vecdot(terms, self._weights), rows, "reward_terms")
        observation = self._sensed(observation, rows) if observe else np.empty((len(reward), 0), np.float32)
        return Transition(observation, reward, terms, terminated, truncated, success, diverged)

    def _compute(self, function: Callable[..., Any], rows: Rows, *arguments: Any) -> Any:
        return self.sim.replay(function, *arguments) if self._replayed else self.sim.compute(function, rows, *arguments)

    def _push(self, rows: Rows) -> None:
        """Gather the outside forces of the task, the lift and `dynamics` for the next step."""
        pushes = list(self._checked.pushes(self.sim.state(rows))) if self._has["pushes"] else []
        if self._lifted.any():
            pushes.append(Push(self._lifted[rows], TORSO))
        if self._perturbation.pushes and (due := self._perturbation.push(rows, self._keys[rows], self.clock[rows])):
            pushes.append(due)
        for push in pushes:
            self.sim.push(rows, push)

    def _assess(self, state: State, observe: bool) -> tuple[Array, ...]:
        """All that a step asks of the task, as one pure function for MJX to compile."""
        observation = self.observe(state) if observe else None
        named, flags = self._checked.reward_terms(state), self._checked.flags
        terms = state.xp.asarray([named[name] for name in self.reward_weights], dtype=state.qpos.dtype).T
        finished = flags("finished", state) if self._has["finished"] else None
        succeeded = flags("succeeded", state) if self._has["succeeded"] else None
        return terms, flags("goal_reached", state), flags("failed", state), finished, succeeded, observation

    def checked(self, actions: Any, width: int, rows: Rows) -> np.ndarray:
        """`actions` as an (n, width) array, or an error before anything has changed."""
        running = self._running[rows]
        if not all_of(running):
            raise gym.error.ResetNeeded("Call reset() before step(), and again after an episode has ended")
        values = np.asarray(actions, dtype=float)
        if values.shape != (len(running), width):
            given = values.shape
            wanted: tuple[int, ...] = (len(running), width)
            if self.count == 1 and given[:1] == (1,):
                given, wanted = given[1:], wanted[1:]
            raise ValueError(f"The action has shape {given}, but must have shape {wanted}")
        if not all_of(np.isfinite(values)):
            row, column = np.argwhere(~np.isfinite(values))[0]
            where = f" of environment {self._rows[rows][row]}" if self.count > 1 else ""
            raise ValueError(f"The action must be finite, but entry {column}{where} is {values[row, column]}")
        return values

    def observe(self, state: State) -> Array:
        """Without noise: a pure function for MJX to compile."""
        return state.xp.concatenate(list(self._blocks(state).values()), axis=1, dtype=np.float32)

    def _blocks(self, state: State) -> dict[str, np.ndarray]:
        blocks = observe_body(state)
        blocks |= self._checked.observe(state, blocks)
        if self.conditioning:
            blocks["shape"] = conditioning_vector(state.body)
        return blocks

    def goal(self, row: int) -> np.ndarray | None:
        """A copy of the goal's world position, (3,), for tasks that have one."""
        return self.sim.goal[row].copy() if self._has_goal else None

    def arrows(self, rows: Rows = ALL) -> np.ndarray | None:
        """(n, K, 3) what to draw under each body, for tasks that have commands."""
        return self.task.arrows(self.sim.state(rows)) if self._checked.has("arrows") else None

    def resume(self, rows: Rows = ALL) -> None:
        """Let episodes that have just ended be stepped on."""
        self._running[rows] = self._started[rows]

    def running_rows(self) -> np.ndarray:
        return np.flatnonzero(self._running)

    def holding(self, rows: Rows = ALL) -> np.ndarray:
        """(n,) whether the goal condition held on the last step."""
        return self._held[rows] > 0

    def final_info(self, row: int, transition: Transition) -> dict[str, Any]:
        """What `info` adds on the last step of `row`'s episode, given a `transition` of the whole batch."""
        return {
            "is_success": bool(transition.success[row]),
            "diverged": bool(transition.diverged[row]),
            "shape": self.shape(row),
        }
