"""A task of your own. Run this file to solve it on all 35 bodies, with stock PPO over the shipped skills."""

from types import MappingProxyType

import numpy as np

import shapegym
from shapegym import rewards


class Squat(shapegym.Task):
    """Hold the pelvis within 5 cm of a given height, on the feet."""

    episode_seconds = 4.0
    symmetric = True
    reward_weights = MappingProxyType({"height": 2.0, "upright": 0.1, "action_change": -0.5})

    def start(self, body, random):
        height = random.uniform(0.6, 0.9) * body.pelvis_height
        goal = np.column_stack([0 * height, 0 * height, height])
        return shapegym.Start(shapegym.standing_start(body, random), goal)

    def observe(self, state):
        return {"height_error": self.error(state)[:, None]}

    def reward_terms(self, state):
        return {
            "height": 1.0 - 2.0 * abs(self.error(state)) / state.body.pelvis_height,
            "upright": 0.5 + 0.5 * state.uprightness,
            "action_change": rewards.action_change(state),
        }

    def goal_reached(self, state):
        return (abs(self.error(state)) < 0.05) & state.on_feet

    def error(self, state):
        return state.goal[:, 2] - state.pelvis_position[:, 2]


shapegym.register_task("ShapeSquat-v0", Squat)

if __name__ == "__main__":
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(shapegym.sb3.make_vec_env("ShapeSquat-v0", n_envs=140, skills="universal"), gamma=0.9)
    settings = {"n_steps": 16, "batch_size": 560, "n_epochs": 5, "gamma": 0.9, "gae_lambda": 0.8}
    model = PPO("MlpPolicy", env, 1e-3, policy_kwargs={"log_std_init": -0.7}, seed=0, device="cpu", **settings)
    shapegym.sb3.export_policy(model.learn(300_000), "squat.onnx")
    print(shapegym.evaluate("squat.onnx", episodes=6))
