"""Shadows as flattened copies of things. Without a GPU, MuJoCo's shadow map doubles the time that a picture takes."""

import numpy as np

SUN = np.array([-0.5, -0.3, -0.81])  # the way its light goes
#: A shadow is nearly black and glows strongly, so that lights leave its colour alone.
GLOW = 100.0
SHADE = (0.53 / GLOW, 0.56 / GLOW, 0.62 / GLOW, 1.0)
#: Squashes a shape along the sun's rays. It keeps a little height, since OpenGL inverts the matrix.
ONTO_FLOOR = np.eye(3) - np.outer(SUN / SUN[2] - (0, 0, 1e-4), (0, 0, 1))


def cast(points: np.ndarray) -> np.ndarray:
    """Where the shadows of `points` (N, 3) fall, just above the floor."""
    return points @ ONTO_FLOOR.T + (0, 0, 0.001)
