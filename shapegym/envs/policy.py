"""Trained task policies, and the environments they expect."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from avatar.files import EXPORTED, reading
from avatar.runtime.inputs import checked
from shapegym.envs.registry import task_of
from shapegym.envs.wrappers import ShapeConditioning, SkillActions, episodes_of, is_conditioned, skills_of
from shapegym.policies.network import Network
from shapegym.policies.skills import Skills

POLICY_FILE = "policy.onnx"
SHIPPED = EXPORTED / "policies"
_BEST_FIRST = ("universal", "direct", "tracker")


class Policy:
    """A deterministic policy. Call it on one observation or a batch.

    Its file's contract holds at least `env_id`, `conditioning`, `skills` (None for PD-target actions),
    `observation_layout`, and `trained_shapes` as [legs, arms] pairs or `trained_ranges`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._network = Network(path, "policy")
        self.path, self.contract = self._network.path, self._network.contract
        with reading(self.path, "a policy with a usable contract"):
            _check_contract(self.contract)
        self.env_id: str = self.contract["env_id"].rpartition(":")[2]  # a file may not name a module to import

    @cached_property
    def skills(self) -> Skills | None:
        """The embedding that turns this policy's actions into PD targets, if it needs one."""
        wanted = self.contract["skills"]
        if wanted is None:
            return None
        skills = Skills(wanted["name"])
        if skills.fingerprint != wanted["fingerprint"]:
            raise ValueError(f"The skills in {skills.folder} have changed since {self.path} was trained over them")
        return skills

    @property
    def env_options(self) -> dict[str, Any]:
        """The keywords that give a vector or SB3 environment this policy's observations and actions."""
        return {"conditioning": self.contract["conditioning"], "skills": self.skills}

    def wrap(self, env: gym.Env) -> gym.Env:
        """`env` with just the wrappers that this policy needs and it lacks."""
        task = type(episodes_of(env).task)
        if self.env_id in gym.registry and not issubclass(task, task_of(self.env_id)):
            raise ValueError(f"This policy was trained on {self.env_id}, but the environment's task is {task.__name__}")
        if self.contract["conditioning"] and not is_conditioned(env):
            env = ShapeConditioning(env)
        present = skills_of(env)
        if present is None and self.skills is not None:
            return SkillActions(env, self.skills)
        if present is not None and (self.skills is None or present.fingerprint != self.skills.fingerprint):
            raise ValueError(f"This environment takes latents of {present.name}, which this policy does not give")
        return env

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
    skills, ranges = contract["skills"], contract.get("trained_ranges")
    if skills is not None and not (isinstance(skills.get("name"), str) and "fingerprint" in skills):
        raise ValueError("its skills need a name and a fingerprint")
    if not isinstance(contract.get("trained_shapes"), list | None):
        raise ValueError("its trained_shapes are not a list")
    if ranges is not None:
        checked("its trained_ranges", [ranges.get("legs"), ranges.get("arms")], 2, 2)


def shipped_policies() -> list[str]:
    return sorted(f"{path.parent.name}/{path.stem}" for path in SHIPPED.glob("*/*.onnx"))


def load_policy(name: str | os.PathLike[str]) -> Policy:
    """A shipped policy ("reach" for our best, or "reach/direct"), an exported ONNX file, or a run folder."""
    shipped = shipped_policies()
    if isinstance(name, str):
        for candidate in (name, *(f"{name}/{method}" for method in _BEST_FIRST)):
            if candidate in shipped:
                return Policy(SHIPPED / f"{candidate}.onnx")
    path = Path(name).expanduser()
    if path.suffix == ".zip" or (Path(f"{path}.zip").is_file() and not path.exists()):
        raise ValueError(
            f"{path} is a stable-baselines3 archive, which holds neither normalisation nor wrappers;"
            " write the model and its environment to one file with shapegym.sb3.export_policy"
        )
    if path.is_dir():
        path /= POLICY_FILE
    if not path.is_file():
        raise FileNotFoundError(f"There is no policy at {path}; the shipped ones are {', '.join(shipped)}")
    return Policy(path)
