"""Running a policy through numbered episodes that training never sees."""

import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import Policy, load_policy
from shapegym.envs.registry import resolve_id, task_of
from shapegym.sim.cpu import ALL, Rows
from shapegym.sim.scene import Scenery

Actor = Callable[[np.ndarray], Any]
PolicyLike = Actor | str | os.PathLike[str]


@dataclass(frozen=True)
class Outcomes:
    """How n episodes ended; (n,) each."""

    success: np.ndarray
    fell: np.ndarray
    diverged: np.ndarray
    total_reward: np.ndarray


class Recorder:
    """Keeps what pictures need for `steps` steps. Call it with the rows that moved."""

    def __init__(self, batch: Episodes, steps: int) -> None:
        self._batch = batch
        self.qpos = np.empty((batch.count, steps + 1, batch.sim.qpos.shape[1]))
        self.reached = np.zeros(self.qpos.shape[:2], dtype=bool)
        self.qpos[:, 0] = batch.sim.qpos
        self.scenery: list[list[Scenery]] = [[] for _ in range(batch.count)]
        self.arrows: list[list[np.ndarray]] = [[] for _ in range(batch.count)]
        self._add_surroundings(np.arange(batch.count))

    def _add_surroundings(self, rows: np.ndarray) -> None:
        arrows = self._batch.arrows(rows)
        for index, row in enumerate(rows.tolist()):
            if arrows is not None:
                self.arrows[row].append(arrows[index])
            if scenery := self._batch.sim.scenery(row):
                self.scenery[row].append(scenery)

    def __call__(self, rows: Rows) -> None:
        batch = self._batch
        where = np.arange(batch.count)[rows], batch.clock[rows]
        self.qpos[where], self.reached[where] = batch.sim.qpos[rows], batch.holding(rows)
        self._add_surroundings(where[0])


def resolve_policy(policy: PolicyLike, env_id: str | None) -> tuple[Actor, str]:
    """The callable that `policy` is or names, and the registered id of its task."""
    actor = load_policy(policy) if isinstance(policy, str | os.PathLike) else policy
    if not callable(actor):
        raise ValueError(
            f"A policy is a callable, a name or a file, not a {type(actor).__name__};"
            " for a stable-baselines3 model, write a file with shapegym.sb3.export_policy"
        )
    own = getattr(actor, "env_id", None)
    if env_id is None and isinstance(actor, Policy) and own not in gym.registry:
        raise ValueError(
            f"This policy is for the task {own}, which is not registered: import its module first, or name the task"
            f" with it, as in --task my_module:{own}"
        )
    env_id = env_id or own
    if env_id is None:
        raise ValueError("This policy does not say which task it is for: pass env_id, such as 'ShapeReach-v0'")
    return actor, resolve_id(env_id)


def start_episodes(
    policy: Actor, env_id: str, cases: Sequence[tuple[BodyShape, int]], seed: int, **options: Any
) -> Episodes:
    """A batch with one row for each (shape, episode number), reset, that observes and acts as `policy` expects."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a whole number from 0 up, not {seed!r}")
    options = {"conditioning": True, **getattr(policy, "env_options", {}), **options}
    shapes = [shape for shape, _ in cases]
    batch = Episodes(task_of(env_id), len(cases), shapes=shapes, weights=None, ranges=None, randomize=False, **options)
    contract = getattr(policy, "contract", None)
    if contract and list(contract["observation_layout"].items()) != list(batch.observation_layout.items()):
        raise ValueError(f"This policy was trained on {contract['env_id']}, whose observations are not {env_id}'s")
    # Training's streams come from plain integers, which have no spawn key. An episode depends on nothing but its
    # seed, shape and number, so it is the same in every selection of bodies.
    keys = [(zlib.crc32(str(shape).encode()), number) for shape, number in cases]
    batch.generators = [np.random.default_rng(np.random.SeedSequence(int(seed), spawn_key=key)) for key in keys]
    batch.reset()
    return batch


def finish_episodes(policy: Actor, batch: Episodes, watch: Callable[[Rows], None]) -> Outcomes:
    """Run every episode to its end. `watch` is told which rows moved after each 30 Hz step."""
    success, fell, diverged = np.zeros((3, batch.count), dtype=np.bool_)
    total_reward = np.zeros(batch.count)
    running, observation = np.arange(batch.count), batch.observation()
    while len(running):
        rows = ALL if len(running) == batch.count else running
        step = batch.act(_actions(policy, observation, batch), rows, watch)
        total_reward[rows] += step.reward
        success[rows], diverged[rows], fell[rows] = step.success, step.diverged, step.terminated & ~step.diverged
        going = ~(step.terminated | step.truncated)
        running, observation = running[going], step.observation[going]
    return Outcomes(success, fell, diverged, total_reward)


def _actions(policy: Actor, observation: np.ndarray, batch: Episodes) -> np.ndarray:
    try:
        actions = np.asarray(policy(observation))
        # One action for a whole batch comes from a callable that handles one observation at a time.
        return np.array([policy(row) for row in observation]) if actions.ndim == 1 else actions
    except Exception as error:
        hint = "that ends with the shape; conditioning=False omits it" if batch.conditioning else "without the shape"
        error.add_note(f"The policy was given a batch of observations of shape {observation.shape} {hint}.")
        raise
