"""What Gymnasium's own tools need of us: specs that become JSON, and bodies that pass through array conversion."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import DependencyNotInstalled

from shapegym.body.selection import is_sampled_avatar
from shapegym.body.shape import BodyShape
from shapegym.envs.shapes import listed_weights
from shapegym.files import as_argument
from shapegym.policies.residual import residual_of
from shapegym.policies.skills import Skills
from shapegym.sim.dynamics import Dynamics


def plain_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords that make the same environment, in JSON's types. A Motion or a fitted avatar has none, and stays."""
    if isinstance(keywords.get("weights"), Mapping):
        shapes, weights = listed_weights(keywords.get("shapes"), keywords["weights"])
        keywords = {**keywords, "shapes": shapes, "weights": weights}
    if residual := residual_of(keywords.get("skills")):
        keywords = {**keywords, "residual": keywords.get("residual") or residual}
    return _plain(keywords)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, os.PathLike):
        return as_argument(Path(value).expanduser())
    if isinstance(value, Dynamics):
        return _plain(value.changes())
    if isinstance(value, Skills):
        return value.name
    if isinstance(value, BodyShape) and not value.name:
        return value.keywords
    return value.name if isinstance(value, BodyShape) and is_sampled_avatar(value.name) else value


class PlainSpec:
    """Keeps the `spec` that `gym.make` or `gym.make_vec` assigns with plain keywords, so that `to_json` works."""

    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and replace(spec, kwargs=plain_keywords(spec.kwargs))


# NumpyToTorch and its kin convert all of `info`, and refuse a type that they do not know. They need array-api-compat.
with suppress(ImportError, DependencyNotInstalled):
    from gymnasium.wrappers.array_conversion import array_conversion

    _convert_array = array_conversion.dispatch(np.ndarray)

    @array_conversion.register(BodyShape)
    @array_conversion.register(np.ndarray)
    def _keep_bodies(value: Any, *args: Any, **options: Any) -> Any:
        if isinstance(value, BodyShape) or (value.dtype == object and BodyShape in map(type, value.flat)):
            return value
        return _convert_array(value, *args, **options)
