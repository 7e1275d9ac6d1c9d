"""Starting guesses: the example poses that look most like a cloud, in any orientation.

Examples and cloud are each centred, scaled, turned to their longest axis and blurred onto a grid. Comparing every
example with every turn of the cloud is then one matrix product.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from avatar.fitting.inputs.cloud import Cloud, spread_directions
from avatar.fitting.solver.proxy import JOINTS, PLACED, ROOT, Proxy
from avatar.fitting.solver.terms.priors import PosePrior
from avatar.skeleton import NUM_JOINTS, axis_angle_to_matrix, both, mirror_pose, rotation_between

_POINTS = 128
_CELL = 0.3  # in radii of gyration, which are about half a metre
_GRID = [_CELL * (np.arange(count, dtype=np.float32) - (count - 1) / 2) for count in (13, 8, 8)]
_SPINS = axis_angle_to_matrix(np.outer(np.arange(20) * 2 * np.pi / 20, [1, 0, 0]))
_MIRROR = np.array([-1.0, 1, 1])
_SHORTLIST = 3000
_UPRIGHT = 0.03
_HEADINGS = 8


@dataclass(frozen=True, eq=False)
class Examples:
    poses: np.ndarray  # (E, 69)
    joints: np.ndarray  # (E, 24, 3) from the centre
    centres: np.ndarray  # (E, 3)
    radii: np.ndarray  # (E,)
    frames: np.ndarray  # (E, 3, 3) principal axes as columns, longest first
    pictures: np.ndarray  # (E, cells)
    growth: np.ndarray  # (K,) the likeliest shape coefficients for each unit of relative size

    def starts(self, cloud: Cloud, count: int) -> np.ndarray:
        """(count, 75 + K) states that are each like the cloud and unlike each other."""
        points = cloud.sketch if cloud.view is None else cloud.sketch - 0.04 * cloud.view
        centre = points.mean(axis=0)
        radius = np.sqrt(np.square(points - centre).sum(axis=1).mean())
        points = (points - centre) / radius
        frames = _turns(points)
        frames = np.concatenate([frames, frames * [1, 1, -1]])  # a reflected cloud finds the mirrored examples
        sizes = np.log(radius / self.radii)
        scores = _pictures(points @ frames.astype(np.float32)) @ self.pictures.T - 0.5 * np.square(sizes)
        if cloud.floor is not None:  # few people are upside down
            scores -= _UPRIGHT * (1 - cloud.floor[:3] @ frames @ self.frames[:, 1].T)
        shortlist = np.argpartition(-scores.ravel(), _SHORTLIST)[:_SHORTLIST]
        turn, example = np.unravel_index(shortlist, scores.shape)
        rotations, scores = frames[turn] @ self.frames[example].mT, scores.ravel()[shortlist]
        mirrored = turn >= len(frames) // 2
        proper = np.where(mirrored[:, None, None], rotations * _MIRROR, rotations)

        chosen = []
        for _ in range(count):  # each choice counts against those that face the same way, and more against its twins
            chosen.append(best := scores.argmax())
            alike = np.einsum("nij,ij->n", proper, proper[best]) > 2
            scores -= alike * np.where(example == example[best], 1, 0.004)
        example, mirrored, sizes = example[chosen], mirrored[chosen], sizes[example[chosen]].clip(-0.3, 0.25)
        poses = np.pad(self.poses[example], [(0, 0), (3, 0)]).reshape(count, -1, 3)
        poses[mirrored] = mirror_pose(poses[mirrored])
        states = np.hstack([np.zeros((count, 3)), poses.reshape(count, -1), np.outer(sizes, self.growth)])
        states[:, ROOT] = Rotation.from_matrix(proper[chosen]).as_rotvec()
        states[:, :3] = centre - np.einsum(
            "nij,nj->ni", rotations[chosen], self.centres[example] * np.exp(sizes[:, None])
        )
        return states


def standing_starts(examples: Examples, proxy: Proxy, prior: PosePrior, cloud: Cloud, up: np.ndarray) -> np.ndarray:
    """States that stand along `up` at every heading, and reach the cloud's top: with arms down, bent, or raised.

    Examples are compared with the whole of a cloud, so they mislead when some of the body is hidden. These do not.
    """
    poses = np.zeros((3, NUM_JOINTS, 3))
    poses[0, both("shoulder"), 2], poses[1, 1:] = (-1.3, 1.3), prior.mean.reshape(-1, 3)
    poses[2, both("collar"), 2], poses[2, both("shoulder"), 2] = (0.4, -0.4), (0.9, -0.9)
    states = proxy.fitted(np.pad(poses.reshape(len(poses), -1), [(0, 0), (3, 0)]))
    skin = proxy.pose(states).points[..., 1]
    points = cloud.points[:1000] - (0 if cloud.view is None else 0.07 * cloud.view)
    heights = points @ up
    top = np.quantile(heights, 0.995)
    sizes = (top - (heights.min() if cloud.floor is None else -cloud.floor[3])) / np.ptp(skin, axis=1)
    sizes = sizes.clip(1 if cloud.floor is None else 0.85, 1.25) if len(proxy.modes) else np.ones(len(poses))
    trunk = np.median(points[heights > min(top - 0.8, np.median(heights))], axis=0)
    states[:, :3] = trunk + np.outer(top - sizes * skin.max(axis=1) - trunk @ up, up)
    states[:, PLACED:] = np.outer(np.log(sizes), examples.growth)
    states = states.repeat(_HEADINGS, axis=0)
    spins = axis_angle_to_matrix(np.outer(np.arange(len(states)) * 2 * np.pi / _HEADINGS, [0, 1, 0]))
    states[:, ROOT] = Rotation.from_matrix(rotation_between([0, 1, 0], up) @ spins).as_rotvec()
    return states


def make_examples(proxy: Proxy, prior: PosePrior) -> Examples:
    states = np.zeros((len(prior.examples), PLACED))
    states[:, JOINTS] = prior.examples
    posed = proxy.coarser(_POINTS, 0).pose(states)
    centres = posed.points.mean(axis=1, keepdims=True)
    points = posed.points - centres
    radii = np.sqrt(np.square(points).sum(axis=2).mean(axis=1))
    frames = np.linalg.eigh(points.mT @ points)[1][..., ::-1]
    frames[..., 2] *= np.linalg.det(frames)[:, None]
    growth = np.tensordot(proxy.point_modes, proxy.points) / np.square(proxy.points).sum()
    pictures = _pictures(points @ frames / radii[:, None, None])
    return Examples(
        prior.examples,
        posed.joints - centres,
        centres[:, 0],
        radii,
        frames,
        pictures,
        growth / (growth @ growth + 1e-12),
    )


def _turns(points: np.ndarray) -> np.ndarray:
    """(T, 3, 3) frames spun about each direction along which `points` are nearly at their longest."""
    spreads, axes = np.linalg.eigh(moments := points.T @ points)
    others = spread_directions(80)
    lengths = np.vecdot(others @ moments, others)
    others = others[np.argsort(-lengths)[: min(12, (lengths > 0.9 * spreads[2] + 0.1 * spreads[1]).sum())]]
    longest = np.vstack([axes[:, 2], others])
    return (rotation_between([1, 0, 0], np.vstack([longest, -longest]))[:, None] @ _SPINS).reshape(-1, 3, 3)


def _pictures(clouds: np.ndarray) -> np.ndarray:
    """(B, cells) unit vectors: the square root of each of `clouds`' (B, N, 3) density, which lets thin limbs count."""
    pictures = []
    for block in np.array_split(clouds, len(clouds) // 64 + 1):
        x, y, z = (
            np.exp(np.maximum(-np.square((block[:, None, :, axis] - nodes[:, None]) / (0.7 * _CELL)), -20))
            for axis, nodes in enumerate(_GRID)
        )
        pictures.append(((y[:, :, None] * z[:, None]).reshape(len(block), -1, x.shape[2]) @ x.mT).reshape(len(x), -1))
    density = np.concatenate(pictures)
    return np.sqrt(density / density.sum(axis=1, keepdims=True))
