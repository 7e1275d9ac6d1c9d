"""Trained task policies, and the environments they expect."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from avatar.runtime.inputs import checked
from avatar.support.files import EXPORTED, reading
from shapegym.body.anatomy import SUBSTEPS
from shapegym.envs.registry import task_of
from shapegym.envs.shapes import Continuous
from shapegym.envs.wrappers import (
    ShapeConditioning,
    SkillActions,
    WithoutShape,
    changes_actions,
    changes_observations,
    episodes_of,
    is_conditioned,
    skills_of,
    wrappers_of,
)
from shapegym.files import ambiguous
from shapegym.policies.network import Network
from shapegym.policies.residual import residual_of, with_residual
from shapegym.policies.skills import Skills

POLICY_FILE = "policy.onnx"
SHIPPED = EXPORTED / "policies"
_BEST_FIRST = ("universal", "general", "direct", "tracker")
_DEFAULT_INTEGRATOR = "discrete"


class Policy:
    """A deterministic policy. Call it on one observation or a batch.

    Its file's contract holds at least `env_id`, `conditioning`, `skills` (None for PD-target actions),
    `observation_layout`, and `trained_shapes` (each as `BodyShape.to_json` gives it) or `trained_ranges`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._network = Network(path, "policy")
        self.path, self.contract = self._network.path, self._network.contract
        with reading(self.path, "a policy with a usable contract"):
            _check_contract(self.contract)
        self.env_id: str = self.contract["env_id"].rpartition(":")[2]  # a file may not name a module to import
        self.integrator: str = self.contract.get("integrator", _DEFAULT_INTEGRATOR)

    @cached_property
    def skills(self) -> Skills | None:
        """The embedding that turns this policy's actions into PD targets, if it needs one."""
        wanted = self.contract["skills"]
        return (
            None if wanted is None else with_residual(Skills.of_policy(self.path, wanted), wanted.get("residual", 0.0))
        )

    @property
    def env_options(self) -> dict[str, Any]:
        """The keywords that give a vector or SB3 environment this policy's observations, actions and physics."""
        physics = {} if self.integrator == _DEFAULT_INTEGRATOR else {"integrator": self.integrator}
        return {"conditioning": self.contract["conditioning"], "skills": self.skills, **physics}

    def wrap(self, env: gym.Env) -> gym.Env:
        """`env` with just the wrappers that this policy needs and it lacks."""
        self._check(env)
        if self.contract["conditioning"] != is_conditioned(env):
            env = ShapeConditioning(env) if self.contract["conditioning"] else WithoutShape(env)
        present = skills_of(env)
        if present is None and self.skills is not None:
            return SkillActions(env, self.skills)
        if present is not None and (self.skills is None or present.fingerprint != self.skills.fingerprint):
            raise ValueError(f"This environment takes latents of {present.name}, which this policy does not give")
        if residual_of(present) != (residual := residual_of(self.skills)):
            raise ValueError(f"This policy needs skills with residual={residual:g}, not {residual_of(present):g}")
        return env

    def _check(self, env: gym.Env) -> None:
        episodes = episodes_of(env)
        task = type(episodes.task)
        if self.env_id in gym.registry and not issubclass(task, task_of(self.env_id)):
            raise ValueError(f"This policy was trained on {self.env_id}, but the environment's task is {task.__name__}")
        layouts = self.contract["observation_layout"], episodes.observation_layout
        then, now = ([block for block in layout.items() if block[0] != "shape"] for layout in layouts)
        if then != now:
            raise ValueError(f"This policy was trained on {self.env_id}, whose observations were not {task.__name__}'s")
        spec = env.unwrapped.spec
        if episodes.integrator != self.integrator and not (spec and "integrator" in spec.kwargs):
            raise ValueError(f"This policy was trained under {self.integrator}: give gym.make an integrator")
        for wrapper in wrappers_of(env):
            if changes_observations(wrapper) or changes_actions(wrapper):
                raise ValueError(
                    f"This policy takes raw observations and gives raw actions, which {type(wrapper).__name__} changes."
                    " If you mean it to, put that wrapper outside policy.wrap(env)"
                )

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        values = np.asarray(observation, dtype=np.float32)
        width = self._network.input_widths["observation"]
        if values.ndim not in (1, 2) or values.shape[-1] != width:
            raise ValueError(
                f"This policy takes observations of {width} numbers, not shape {values.shape}: use policy.wrap(env)"
                f" on {self.env_id}, or pass **policy.env_options to a vector environment"
            )
        if not np.isfinite(values).all():
            raise ValueError("The observation holds a NaN or an infinity")
        action = self._network.run(observation=values.reshape(-1, width))
        return action[0] if values.ndim == 1 else action


def _check_contract(contract: dict[str, Any]) -> None:
    kinds = {"env_id": str, "conditioning": bool, "skills": dict | None, "observation_layout": dict}
    for key, kind in kinds.items():
        if not isinstance(contract.get(key, ...), kind):  # type: ignore[arg-type]
            raise ValueError(f"its {key} is missing or of the wrong type")
    if contract.get("integrator", _DEFAULT_INTEGRATOR) not in SUBSTEPS:
        raise ValueError(f"its integrator is not {' or '.join(SUBSTEPS)}")
    skills, ranges = contract["skills"], contract.get("trained_ranges")
    if skills is not None and not (isinstance(skills.get("name"), str) and "fingerprint" in skills):
        raise ValueError("its skills need a name and a fingerprint")
    if not isinstance(contract.get("trained_shapes"), list | None):
        raise ValueError("its trained_shapes are not a list")
    if ranges is not None:
        checked("its trained_ranges", [ranges.get("legs"), ranges.get("arms")], 2, 2)
        Continuous.of(ranges)


def shipped_policies() -> list[str]:
    return sorted(f"{path.parent.name}/{path.stem}" for path in SHIPPED.glob("*/*.onnx"))


def _shipped_path(name: str) -> Path | None:
    shipped, candidates = shipped_policies(), (name, *(f"{name}/{method}" for method in _BEST_FIRST))
    return next((SHIPPED / f"{candidate}.onnx" for candidate in candidates if candidate in shipped), None)


def shipped_policy(name: str) -> Policy:
    """The shipped policy `name`, whatever the working folder holds."""
    return load_policy(_shipped_path(name) or SHIPPED / name)


def load_policy(name: str | os.PathLike[str]) -> Policy:
    """A shipped policy ("reach" for our best, or "reach/direct"), an exported ONNX file, or a run folder."""
    if isinstance(name, str) and (ours := _shipped_path(name)):
        if Path(name).exists():
            full = f"{ours.parent.name}/{ours.stem}"
            raise ambiguous(name, "a shipped policy", str(ours) if Path(full).exists() else full)
        return Policy(ours)
    path = Path(name).expanduser()
    if path.suffix == ".zip" or (Path(f"{path}.zip").is_file() and not path.exists()):
        raise ValueError(
            f"{path} is a stable-baselines3 archive, which holds neither normalisation nor wrappers;"
            " write the model and its environment to one file with shapegym.sb3.export_policy"
        )
    if path.is_dir():
        path /= POLICY_FILE
    if not path.is_file():
        raise FileNotFoundError(f"There is no policy at {path}; the shipped ones are {', '.join(shipped_policies())}")
    return Policy(path)
