"""All frames of a sequence: poses found at key frames, joined up, and then solved together."""

from dataclasses import dataclass, replace

import numpy as np

from avatar.fitting.keypoints.contacts import Contacts
from avatar.fitting.keypoints.rig import Rig
from avatar.fitting.keypoints.search import Hypotheses, PoseSearch
from avatar.fitting.keypoints.term import Observed
from avatar.fitting.solver.gauss_newton import linearise
from avatar.fitting.solver.limits import ANATOMICAL
from avatar.fitting.solver.proxy import PLACED, Proxy
from avatar.fitting.solver.sequence import sequence_step
from avatar.fitting.solver.terms.term import Configuration, Quadratic, Term
from avatar.motion import Motion

_KEY_RATE = 5.0  # key frames a second
_KEYS_AT_ONCE = 16
_MEDIAN = 0.07  # seconds on each side of a key frame that may vouch for it
_MOVE = 0.1  # metres that a joint ordinarily moves, about the pelvis, between key frames
_WINDOW, _OVERLAP = 300, 10  # frames solved at once, and how many more on each side steady them
_PRIOR = 0.5  # of the pose prior that each frame bears, since its neighbours' poses are no new surprise


def first_motion(search: PoseSearch, observed: Observed, usable: np.ndarray, fps: float) -> np.ndarray:
    """(T, 75) a rough placement for every frame, from those that are `usable` (T,)."""
    frames = np.flatnonzero(usable)
    slots = (frames * _KEY_RATE / fps).astype(int)
    keys = np.union1d(frames[np.unique(slots, return_index=True)[1]], frames[-1])
    parts = []
    for block in np.array_split(keys, 1 + len(keys) // _KEYS_AT_ONCE):
        clear = cleared(observed, block, fps)
        parts.append(search(clear, 6).joined(search.turned_about(clear)) if observed.monocular else search(clear, 2))
    states = _steadiest(search.proxy, Hypotheses(*map(np.concatenate, zip(*parts, strict=True))))
    motion = Motion(states[:, 3:].reshape(len(keys), -1, 3), states[:, :3], fps)
    motion = motion.interpolate(np.interp(np.arange(len(observed)), keys, np.arange(len(keys))))
    return ANATOMICAL.clipped(np.hstack([motion.translations, motion.poses.reshape(len(motion), -1)]))


def cleared(observed: Observed, frames: np.ndarray, fps: float) -> Observed:
    """The `frames` of `observed`, with each keypoint at the median of its neighbours in time, so that none is wild."""
    reach = min(2, int(_MEDIAN * fps))
    around = observed[(frames[:, None] + np.arange(-reach, reach + 1)).clip(0, len(observed) - 1)]
    targets = np.ma.masked_array(
        around.targets, (around.confidences[..., None] == 0) & np.ones_like(around.targets, bool)
    )
    medians, confidences = np.ma.median(targets, axis=1).filled(0), around.confidences.max(axis=1)
    return replace(observed, targets=medians, confidences=confidences, swapped=np.zeros(confidences.shape, bool))


def _steadiest(proxy: Proxy, found: Hypotheses) -> np.ndarray:
    """(B, 75) the hypothesis of each key frame that makes the likeliest motion, by Viterbi's method."""
    joints = proxy.pose(found.states.reshape(-1, PLACED)).joints.reshape(*found.energies.shape, -1, 3)
    joints = joints - joints[:, :, :1]
    costs, origins = found.energies[0], []
    for before, after, energies in zip(joints, joints[1:], found.energies[1:], strict=False):
        options = costs + np.log1p(np.square((after[:, None] - before) / _MOVE).sum(axis=3)).sum(axis=2)
        origins.append(options.argmin(axis=1))
        costs = options.min(axis=1) + energies
    path = [costs.argmin()]
    for origin in origins[::-1]:
        path.append(origin[path[-1]])
    return found.states[np.arange(len(path)), path[::-1]]


@dataclass(frozen=True, eq=False)
class Smoother:
    rig: Rig
    fps: float
    smoothing: float

    def steps(
        self,
        proxy: Proxy,
        observed: Observed,
        states: np.ndarray,
        reaches: tuple[float, ...],
        contacts: Contacts | None = None,
    ) -> np.ndarray:
        """`states` (T, 75) after one Gauss-Newton step for each of `reaches`; see `Observed.reach`."""
        for reach in reaches:
            before, states = states, np.empty_like(states)
            for start in range(0, len(states), _WINDOW):
                window = slice(max(0, start - _OVERLAP), start + _WINDOW + _OVERLAP)
                terms: list[Term] = [replace(observed[window], reach=reach), self._prior]
                terms += [contacts[window]] if contacts else []
                _, gradients, hessians = linearise(Configuration(proxy, before[window]), terms)
                unseen = ~observed.confidences[window].any(axis=(1, 2))  # only their neighbours speak for these
                gradients[unseen], hessians[unseen] = 0, 0
                stepped = sequence_step(before[window], gradients, hessians, self.fps, self.smoothing)
                states[start : start + _WINDOW] = stepped[start - window.start :][:_WINDOW]
        return states

    def _prior(self, body: Configuration) -> Quadratic:
        return Quadratic(*(_PRIOR * values for values in self.rig.prior(body)))
