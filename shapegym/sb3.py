"""For stable-baselines3 users. Needs the `train` extra."""

from avatar.support.extras import require_extra

require_extra("train", "stable_baselines3", "onnx")

from shapegym.envs.sb3 import ShapeVecEnv, make_vec_env  # noqa: E402
from shapegym.training.export_sb3 import export_policy  # noqa: E402

__all__ = ["ShapeVecEnv", "export_policy", "make_vec_env"]
