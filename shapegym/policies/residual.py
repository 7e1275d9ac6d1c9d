"""Skills whose decoded actions a policy may correct, for ground and objects that the clips never met."""

import os
from math import isfinite
from numbers import Real

import numpy as np

from shapegym.body.anatomy import ACTION_SCALE, JOINTS
from shapegym.policies.skills import Skills
from shapegym.sim.state import State


class ResidualSkills(Skills):
    """An action is a latent and then 28 numbers, each of which adds up to `residual` radians to a PD target."""

    def __init__(self, skills: Skills, residual: float) -> None:
        vars(self).update(vars(skills))
        self.plain, self.residual, self.latent_size = skills, residual, skills.latent_size + len(JOINTS)

    def decode(self, state: State, latents: np.ndarray, body: dict[str, np.ndarray] | None = None) -> np.ndarray:
        latents, corrections = np.split(latents, [self.plain.latent_size], axis=1)
        return self.plain.decode(state, latents, body) + corrections * (self.residual / ACTION_SCALE)


def with_residual(skills: str | os.PathLike[str] | Skills, residual: float) -> Skills:
    """The embedding that `skills` is or names, taking corrections of up to `residual` radians unless that is 0."""
    if not (isinstance(residual, Real) and isfinite(residual) and residual >= 0):
        raise ValueError(f"residual must be an angle in radians, from 0 up, not {residual!r}")
    skills = Skills.of(skills)
    if not residual:
        return skills
    return ResidualSkills(skills.plain if isinstance(skills, ResidualSkills) else skills, float(residual))


def residual_of(skills: Skills | None) -> float:
    return skills.residual if isinstance(skills, ResidualSkills) else 0.0
