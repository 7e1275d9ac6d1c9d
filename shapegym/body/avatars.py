"""Bodies made from avatars, and numbered adults drawn from the shipped one."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.inputs import read_array
from shapegym.body import geometry
from shapegym.body.shape import BodyShape, shipped_avatar

if TYPE_CHECKING:
    from avatar.runtime.model import Avatar

MOST_AVATARS = 100_000
#: The avatar also knows teenagers. A draw counts as an adult from this height (m) and body mass index (kg/m^2) up.
ADULT_HEIGHT, ADULT_MASS_INDEX = 1.45, 16.0


def avatar_of(shape: BodyShape) -> tuple["Avatar", np.ndarray]:
    """The avatar and its shape (96,) that a body came from; for a scaled body, the average one."""
    if shape.physique is None:
        return shipped_avatar(), np.zeros(SHAPE_SIZE, np.float32)
    return shape.physique.model or shipped_avatar(), shape.physique.shape


def read_avatar(path: str | os.PathLike[str]) -> BodyShape:
    """The body of a saved fit (.json), a personal avatar's folder, or 96 shape numbers (.npy)."""
    from avatar.fitting.result import load_person

    if Path(path).suffix.lower() == ".npy":
        return BodyShape.from_avatar(shipped_avatar(), read_array(Path(path), SHAPE_SIZE))
    model, fit = load_person(path)
    return BodyShape.from_avatar(model, fit.shape)


@lru_cache(maxsize=1024)
def adult(seed: int | None, index: int) -> BodyShape:
    """Adult number `index` of a seed's. The seed None is evaluation's, whose random stream no number can name."""
    stream = np.random.SeedSequence(seed or 0, spawn_key=(int(seed is None), index))
    random, model = np.random.default_rng(stream), shipped_avatar()
    while True:
        shape = BodyShape.from_avatar(model, model.sample_shape(random))
        height = geometry.stature(shape)
        if height >= ADULT_HEIGHT and geometry.mass(shape) / height**2 >= ADULT_MASS_INDEX:
            return replace(shape, name=f"avatar-{'test' if seed is None else seed}-{index}")


def sample_avatars(count: int, seed: int = 0) -> tuple[BodyShape, ...]:
    """`count` random adults to train on. No seed gives any of the split "avatars", which is kept for evaluation.

    They are named avatar-SEED-0, avatar-SEED-1 and so on, and a larger count only adds to them.
    """
    if not isinstance(count, int | np.integer) or not 0 <= count <= MOST_AVATARS:
        raise ValueError(f"count must be a whole number from 0 to {MOST_AVATARS}, not {count!r}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a whole number that is not negative, not {seed!r}")
    return tuple(adult(int(seed), index) for index in range(count))
