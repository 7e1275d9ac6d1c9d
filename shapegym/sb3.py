"""For stable-baselines3 users. Needs the `train` extra."""

from avatar.extras import require_extra

require_extra("train", "stable_baselines3")

from shapegym.envs.sb3 import ShapeVecEnv, make_vec_env  # noqa: E402

__all__ = ["ShapeVecEnv", "make_vec_env"]
