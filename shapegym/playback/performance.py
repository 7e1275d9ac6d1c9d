"""A clip that the live character performs where it stands."""

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.envs.policy import Policy
from shapegym.motions.clips import Clip
from shapegym.motions.table import reference_frames
from shapegym.playback.take import Take
from shapegym.sim.dynamics import Dynamics
from shapegym.tasks.track import Piece, Track


def yaw_of(rotation: np.ndarray) -> float:
    """Where a pelvis with this (3, 3) rotation faces, in radians to the left of +X."""
    left = rotation[:, 1]  # unlike forward, this stays level when lying on the back or front
    return float(np.arctan2(-left[0], left[1]))


class _PlacedTrack(Track):
    def __init__(self, clip: Clip, place: np.ndarray, yaw: float) -> None:
        super().__init__(dealt=[Piece(clip)], ends_when_lost=False)
        self._place, self._yaw = place, yaw

    def frames(self, shape: BodyShape, clip: Clip, rate: float = 1.0) -> np.ndarray:
        frames = super().frames(shape, clip, rate)
        turned = Take(shape, frames["qpos"].astype(float)).moved(self._yaw - yaw_of(frames["rotation"][0]))
        return reference_frames(shape, turned.moved(0.0, *(self._place - turned.qpos[0, :2])).qpos)


class Performance:
    """`tracker` follows `clip` on a bare floor, from the clip's first pose, at `place` (2,) and facing `yaw`."""

    def __init__(
        self, tracker: Policy, clip: Clip, shape: BodyShape, place: np.ndarray, yaw: float, dynamics: Dynamics | None
    ) -> None:
        self.tracker, self.clip = tracker, clip
        task = _PlacedTrack(clip, place, yaw)
        self.episodes = Episodes(task, 1, shapes=shape, dynamics=dynamics, **tracker.env_options)
        self._observation = self.episodes.reset()

    def step(self) -> bool:
        """Advance by 1/30 s, and say whether there is more."""
        step = self.episodes.act(self.tracker(self._observation))
        self._observation = step.observation
        return not (step.terminated[0] or step.truncated[0])

    @property
    def progress(self) -> str:
        """Such as "1.2 of 4.0 s", and when the clip was lost if it was."""
        now, end, lost = (
            self.episodes.sim.memory[name][0] / CONTROL_HZ for name in ("frame", "last_frame", "lost_frame")
        )
        return f"{now:.1f} of {end:.1f} s" + (f", lost at {lost:.1f} s" if lost else "")
