"""Clips made in place, as on a treadmill, for a game to move the character itself."""

from dataclasses import replace

import numpy as np

from avatar.motion.clip import Motion
from avatar.motion.inference.placement import sample_frames, sole_points

_SLOWEST = 0.2  # m/s


def treadmill_velocity(motion: Motion) -> np.ndarray:
    """(3,) the level velocity at which the body would travel if its feet held the floor, or zeros.

    It is zeros unless the pelvis stays where it is while whatever part of a sole is down slides steadily one way.
    """
    if motion.duration < 0.3 or np.ptp(motion.translations[:, ::2], axis=0).max() > 0.5:
        return np.zeros(3)
    rows = sample_frames(len(motion) - 1, 2000)
    now, then = (sole_points(motion.rest_joints, *motion.kinematics(rows + step)).reshape(-1, 4, 3) for step in (0, 1))
    heights, slides = np.maximum(now, then)[..., 1], (then - now) * (motion.fps, 0, motion.fps)
    lowest = heights.min(axis=1)
    slides = slides[np.arange(len(rows)), heights.argmin(axis=1)][lowest < np.quantile(lowest, 0.1) + 0.02]
    slide = np.median(slides, axis=0)
    speed, spread = np.linalg.norm(slide), np.median(np.linalg.norm(slides - slide, axis=1))
    drift = np.linalg.norm((motion.translations[-1] - motion.translations[0])[::2]) / motion.duration
    return 0 - slide if speed > max(_SLOWEST, 2.5 * spread, 3 * drift) else np.zeros(3)


def with_travel(motion: Motion, add: bool) -> Motion:
    """A clip that is in place gets a note that says so and, if told to `add` it, the travel that its feet imply."""
    if motion.origin is None or not (velocity := treadmill_velocity(motion)).any():
        return motion
    ending = "That travel was added." if add else "The travel option moves it along."
    note = f"The clip is in place: its feet slide at {np.linalg.norm(velocity):.1f} m/s. {ending}"
    translations = motion.translations + add * np.outer(np.arange(len(motion)) / motion.fps, velocity)
    return replace(motion, translations=translations, origin=replace(motion.origin, notes=(*motion.origin.notes, note)))
