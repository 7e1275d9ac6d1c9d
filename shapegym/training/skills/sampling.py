"""How many simulations each body gets."""

from collections.abc import Sequence

import numpy as np

from shapegym.body.shape import BodyShape
from shapegym.evaluation.benchmark import evaluate

_EPISODES, _SEED = 10, 1  # not the benchmark's seed
_LEAST_WEIGHT = 0.1


def failure_weights(policies: Sequence[str], shapes: Sequence[BodyShape]) -> np.ndarray:
    """For each shape, the share of episodes in which `policies` fail, plus a little so that none is forgotten."""
    reports = [evaluate(policy, shapes=shapes, episodes=_EPISODES, seed=_SEED) for policy in policies]
    success = dict(zip(reports[0].shapes, np.mean([each.values("success") for each in reports], axis=0), strict=True))
    return np.array([1 - success[shape] + _LEAST_WEIGHT for shape in shapes])


def dealt(shapes: Sequence[BodyShape], weights: np.ndarray, count: int) -> list[BodyShape]:
    """`count` of `shapes`, in order, each as often as its share of the `weights`, to within one."""
    places = (weights.cumsum() / weights.sum()).searchsorted((np.arange(count) + 0.5) / count)
    return [shapes[place] for place in places]
