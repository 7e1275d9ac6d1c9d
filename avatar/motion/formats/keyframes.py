"""Keyframed properties of nodes, as glTF defines them, and the frames at which to sample them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from avatar import skeleton
from avatar.motion.clip import slerp
from avatar.motion.limits import MAX_FRAMES, MAX_KEY_GAP

#: The numbers in a value of each property. Rotations are quaternions, wxyz.
WIDTHS = {"translation": 3, "rotation": 4, "scale": 3}
_RATES = (30, 24, 25, 60, 50, 48, 120, 100)
_SLACK = 0.05  # of a frame: how far single precision, or rounding to milliseconds, moves a key


@dataclass(frozen=True, eq=False)
class Channel:
    """One property of one node: `values` (K, width) at `times` (K,) in seconds, held before and after them."""

    node: int
    property: str
    times: np.ndarray
    values: np.ndarray
    step: bool = False  #: Whether each value is held until the next.
    tangents: np.ndarray | None = None  #: (K, 2, width) a cubic spline's slopes into and out of each key, a second.

    def __post_init__(self) -> None:
        if not len(self.times) or self.values.shape != (len(self.times), WIDTHS[self.property]):
            raise ValueError(f"the {self.property} of node {self.node} lacks a value for each of its keys")
        arrays = (self.times, self.values, 0 if self.tangents is None else self.tangents)
        if not all((np.abs(array) < 1e12).all() for array in arrays):
            raise ValueError(f"the {self.property} of node {self.node} has a key that is not a usable number")
        if (np.diff(self.times) < 0).any():
            raise ValueError(f"the {self.property} of node {self.node} has keys out of order")

    def sample(self, times: np.ndarray, fps: float) -> np.ndarray:
        """(T, width) the values at `times` (T,), or (1, width) if there is only one."""
        if len(self.times) == 1:
            return self.values
        before = np.maximum(np.searchsorted(self.times, times + _SLACK / fps) - 1, 0)
        after = np.minimum(before + 1, len(self.times) - 1)
        start, end, span = self.values[before], self.values[after], (self.times[after] - self.times[before])[:, None]
        share = np.clip((times - self.times[before])[:, None] / np.maximum(span, 1e-9), 0, 1)
        if self.step:
            return start
        if self.tangents is not None:
            slopes = (1 - share) * self.tangents[before, 1] - share * self.tangents[after, 0]
            return start + (end - start) * share**2 * (3 - 2 * share) + slopes * span * share * (1 - share)
        if self.property == "rotation":
            return slerp(skeleton.unit(start), skeleton.unit(end), share)
        return start + (end - start) * share


def frame_times(
    channels: Sequence[Channel], stated_fps: float | None, span: tuple[float, float] | None
) -> tuple[np.ndarray, float]:
    """The times (T,) of the frames that the keys cover, within `span` if they reach into it, and the frame rate.

    The rate is one that has a frame at every key, so that nothing is lost. Failing that it is the stated one, or 60.
    """
    keyed = [channel.times for channel in channels if len(channel.times) > 1] or [channels[0].times]
    keys, densest = np.unique(np.concatenate(keyed)), max(keyed, key=len)
    start, end = keys[0], keys[-1]
    if span is not None and max(start, span[0]) < min(end, span[1]):
        start, end = max(start, span[0]), min(end, span[1])
        keys = keys[(start <= keys) & (keys <= end)]
    if (gap := np.diff(keys, prepend=start, append=end).max()) > MAX_KEY_GAP:
        raise ValueError(f"it has no key for {gap:,.0f} s, which is over the limit of {MAX_KEY_GAP} s")
    own = (len(densest) - 1) / max(densest[-1] - densest[0], 1e-9)
    rates = [rate for rate in (round(own), round(own, 2), own, stated_fps or 0, *_RATES) if 20 <= rate <= 1000]
    fallback = stated_fps if stated_fps and stated_fps in rates else 60
    fits = (rate for rate in rates if np.abs(((keys - start) * rate + 0.5) % 1 - 0.5).max(initial=0) < _SLACK)
    fps = float(next(fits, fallback))
    if (frames := int((end - start) * fps + _SLACK) + 1) > MAX_FRAMES:
        raise ValueError(f"it has {frames:,} frames, over the limit of {MAX_FRAMES:,}")
    return start + np.arange(frames) / fps, fps
