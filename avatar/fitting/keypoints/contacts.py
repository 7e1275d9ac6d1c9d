"""Finding when each heel and ball stands on the ground, and the term that then holds it still."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from avatar.fitting.keypoints.landmarks import SOLES
from avatar.fitting.solver.terms.term import Configuration, Residuals

_BLUR = 0.035  # seconds over which speeds are averaged
_SLOW = 0.3  # m/s
_LOW = 0.06  # metres above the lowest point of either sole
_SHORTEST = 0.08  # seconds
_DRIFT = 0.05  # metres from its place, beyond which a foot has really slid
_GRIP = 0.002  # the standard deviation of a planted foot's movement
_FADE = 0.07  # seconds in which the grip tightens and loosens
#: Standard deviations in metres of a foot's place as one camera sees it: across the line of sight, and along it.
_ACROSS, _ALONG = 0.015, 0.1


@dataclass(frozen=True, eq=False)
class Contacts:
    anchors: np.ndarray  # (B, 4, 3) where each of the SOLES stands
    grips: np.ndarray  # (B, 4) from 0, in the air, to 1

    def __getitem__(self, frames: slice) -> "Contacts":
        return Contacts(self.anchors[frames], self.grips[frames])

    def __call__(self, body: Configuration) -> Residuals:
        count, last = body.posed.points.shape[:2]
        index = np.arange(last - len(SOLES), last).repeat(3)
        errors = (body.posed.points[:, -len(SOLES) :] - self.anchors).reshape(count, -1)
        weights = np.square(self.grips / _GRIP).repeat(3, axis=1)
        axes = np.broadcast_to(np.tile(np.eye(3), (len(SOLES), 1)), (*errors.shape, 3))
        at = body.posed.points[:, index]
        return Residuals(errors, weights, np.broadcast_to(index, errors.shape), at, axes, weights * errors**2 / 2)


def find_contacts(soles: np.ndarray, up: np.ndarray, fps: float, eye: np.ndarray | None) -> Contacts:
    """The contacts of `soles` (T, 4, 3). With only one camera, at `eye`, movement along its rays is distrusted."""
    anchors, grips = soles.copy(), np.zeros(soles.shape[:2])
    if len(soles) < 3:
        return Contacts(anchors, grips)
    rays = np.zeros_like(soles) if eye is None else (soles - eye) / np.linalg.norm(soles - eye, axis=2, keepdims=True)

    def lengths(moves: np.ndarray, rays: np.ndarray) -> np.ndarray:
        return np.linalg.norm(moves - (1 - _ACROSS / _ALONG) * np.vecdot(moves, rays)[..., None] * rays, axis=-1)

    speeds = lengths(fps * np.gradient(gaussian_filter1d(soles, _BLUR * fps, axis=0, mode="nearest"), axis=0), rays)
    heights = soles @ up
    low = heights - heights.min(axis=1, keepdims=True) < _LOW + 0.5 * _ALONG * np.abs(rays @ up)
    for point, planted in enumerate(((speeds < _SLOW) & low).T):
        runs = np.flatnonzero(np.diff(planted, prepend=False, append=False)).reshape(-1, 2).tolist()
        while runs:
            start, end = runs.pop()
            path, frames = soles[start:end, point], np.arange(start, end)
            if end - start < max(2, _SHORTEST * fps):
                continue
            if lengths(path - path.mean(axis=0), rays[frames, point]).max() > _DRIFT:
                edge = 1 + len(path) // 5  # it is cut where it is fastest, but not at its very ends
                cut = start + edge + int(speeds[start + edge : end - edge + 1, point].argmax())
                runs += [[start, cut], [cut, end]]
                continue
            since = frames - start + 0.5 if start else np.inf
            until = end - frames - 0.5 if end < len(soles) else np.inf
            anchors[frames, point] = path.mean(axis=0)
            grips[frames, point] = np.minimum(np.minimum(since, until) / (_FADE * fps), 1)
    return Contacts(anchors, grips)


def levelled(contacts: Contacts, up: np.ndarray, eye: np.ndarray) -> tuple[Contacts, np.ndarray]:
    """One camera's `contacts` moved along its rays onto one floor, and that floor's normal, which is near `up`."""
    planted = contacts.anchors[contacts.grips > 0]
    if not len(planted):
        return contacts, up
    centre, across = np.median(planted, axis=0), np.linalg.svd(up[None])[2][1:]
    places, heights = (planted - centre) @ across.T, (planted - centre) @ up
    # Steps that stay within about half a metre say little of the slope, and leave it as it was.
    slope = np.linalg.solve(places.T @ places / len(places) + 0.5**2 * np.eye(2), places.T @ heights / len(places))
    up = (up - slope @ across) / np.hypot(1, np.linalg.norm(slope))
    rays = (contacts.anchors - eye) / np.linalg.norm(contacts.anchors - eye, axis=2, keepdims=True)
    gives = _ACROSS**2 * up + _ALONG**2 * (rays @ up)[..., None] * rays  # each anchor's covariance, times `up`
    heights, variances = contacts.anchors @ up - np.median(planted @ up), gives @ up
    on_floor = np.square(heights) < 9 * variances  # the others are on a step
    return Contacts(contacts.anchors - (on_floor * heights / variances)[..., None] * gives, contacts.grips), up
