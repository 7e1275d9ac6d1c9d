"""Drive all 35 bodies with extreme random actions, and fail if any simulation becomes unstable."""

import sys

import gymnasium as gym
import numpy as np
import tyro

import shapegym


def main(steps: int = 1_000_000, copies: int = 8, seed: int = 0, integrator: str = "discrete") -> None:
    """Every action is -1 or 1. Each copy of a body holds its actions for its own time, from one step to a second."""
    count, random = copies * len(shapegym.BODY_SHAPES), np.random.default_rng(seed)
    envs = gym.make_vec("ShapeGetUp-v0", count, shapes=shapegym.BODY_SHAPES, integrator=integrator)
    envs.reset(seed=seed)
    hold = np.repeat(np.geomspace(1, 30, copies), len(shapegym.BODY_SHAPES))[:, None]
    actions, state = random.choice([-1.0, 1.0], (count, 28)), envs.episodes.sim.state()
    rounds, diverged, speed, height, depth = -(-steps // count), 0, 0.0, 0.0, 0.0
    for _ in range(rounds):
        actions = np.where(random.random(actions.shape) < 1 / hold, random.choice([-1.0, 1.0], actions.shape), actions)
        observation, _, terminated, _, _ = envs.step(actions)
        # Only divergence ends GetUp early.
        diverged += int(terminated.sum()) + (not envs.observation_space.contains(observation))
        speed, height = max(speed, abs(state.speeds).max()), max(height, state.com[:, 2].max())
        depth = max(depth, -state.link_position[:, :, 2].min())
    print(f"{rounds * count:,} steps, {diverged} diverged")
    print(f"fastest hinge {speed:.0f} rad/s, highest centre of mass {height:.2f} m, deepest link origin {depth:.3f} m")
    sys.exit(diverged > 0)


if __name__ == "__main__":
    tyro.cli(main)
