"""A body's kinematics and solids for a whole clip at once."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from avatar.skeleton import rotate
from shapegym.body import geometry
from shapegym.body.anatomy import JOINTS, LEFT_FOOT, LEFT_HAND, LINKS, RIGHT_FOOT, RIGHT_HAND
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.body.solids import Solid
from shapegym.body.stance import crouch, greatest_bends

FEET, HANDS = [LEFT_FOOT, RIGHT_FOOT], [LEFT_HAND, RIGHT_HAND]
AXES = np.array([joint.axis for joint in JOINTS])
#: The indices of each link's hinges.
HINGES = {link: [index for index, joint in enumerate(JOINTS) if joint.link == link] for link in LINKS}
_CROSS = np.cross(np.eye(3), AXES[:, None])
_RODRIGUES = np.stack([np.broadcast_to(np.eye(3), _CROSS.shape), _CROSS, _CROSS @ _CROSS], axis=1).reshape(-1, 3, 9)


def hinge_rotations(hinges: int | slice, angles: np.ndarray) -> np.ndarray:
    """Rotations (..., T, 3, 3) of one hinge by `angles` (T,), or of several by `angles` (n, T)."""
    terms = np.stack([np.ones_like(angles), np.sin(angles), 1 - np.cos(angles)], axis=-1)
    return (terms @ _RODRIGUES[hinges]).reshape(*angles.shape, 3, 3)


@dataclass
class Pose:
    """The pelvis's position (T, 3) and rotation (T, 3, 3), and the hinges' angles (T, 28).

    The angles are from straight limbs, so they are those of `qpos` plus the body's `crouch`.
    """

    position: np.ndarray
    rotation: np.ndarray
    angles: np.ndarray

    def __getitem__(self, frames: slice | np.ndarray) -> "Pose":
        return Pose(self.position[frames], self.rotation[frames], self.angles[frames])


@dataclass(frozen=True)
class Placed:
    """World origins (T, 15, 3) and rotations (T, 15, 3, 3) of the links, and world axes (T, 28, 3) of the hinges."""

    origins: np.ndarray
    rotations: np.ndarray
    axes: np.ndarray


class Kinematics:
    """One shape's measurements. Every solid is also held as a capsule, which for the feet is an approximation."""

    def __init__(self, shape: BodyShape) -> None:
        self.shape, links = shape, geometry.links(shape)
        self.offsets = np.array([link.offset for link in links], dtype=float)
        self.parents = [LINKS.index(link.parent) if link.parent else -1 for link in links]
        #: (2,) the lengths of the left one and the right one.
        self.thighs, self.shins = -self.offsets[np.subtract(FEET, 1), 2], -self.offsets[FEET, 2]
        self.leg = (self.thighs + self.shins).mean()
        self.crouch, self.greatest_bends = crouch(shape), greatest_bends(shape)
        solids = [(index, solid) for index, link in enumerate(links) for solid in link.solids]
        self.solid_links = np.array([index for index, _ in solids])
        self.centres = np.array([solid.centre for _, solid in solids], dtype=float)
        self.radii, self.halves = map(np.array, zip(*(_capsule(solid) for _, solid in solids), strict=True))
        model = build_body(shape).model
        self.mass_shares, self.mass_centres = model.body_mass[1:] / model.body_mass.sum(), model.body_ipos[1:]
        self.is_foot = np.isin(self.solid_links, FEET)
        (foot,) = links[LEFT_FOOT].solids
        self.foot_centre, self.foot_half = np.array(foot.centre), np.array(foot.size)
        #: (2,) each foot's size over that one's, the left's.
        self.foot_scales = np.divide(shape.leg_scales, shape.leg_scales[0])

        #: (15, 34): whether each of the pelvis's 6 freedoms and each hinge moves a link.
        self.moves = np.zeros((len(LINKS), 6 + len(JOINTS)))
        self.moves[0, :6] = 1
        for index, link in enumerate(LINKS[1:], start=1):
            self.moves[index] = self.moves[self.parents[index]]
            self.moves[index, [6 + hinge for hinge in HINGES[link]]] = 1
        # As in MuJoCo, a link without hinges is part of its parent, and neighbours pass through each other.
        rigid = [index if HINGES[link] or not index else self.parents[index] for index, link in enumerate(LINKS)]
        owners = [rigid[index] for index in self.solid_links]
        #: (n, 2): the solids that can collide.
        self.pairs = np.array(
            [
                (first, second)
                for (first, a), (second, b) in combinations(enumerate(owners), 2)
                if a != b and self.parents[a] != b and self.parents[b] != a
            ]
        )

    def place(self, pose: Pose) -> Placed:
        turns = hinge_rotations(slice(None), pose.angles.T)
        origins, rotations, axes = [pose.position], [pose.rotation], np.empty((len(JOINTS), *pose.position.shape))
        for link, parent, offset in zip(LINKS[1:], self.parents[1:], self.offsets[1:], strict=True):
            rotation = rotations[parent]
            origins.append(origins[parent] + (rotation.reshape(-1, 3) @ offset).reshape(-1, 3))
            for hinge in HINGES[link]:
                axes[hinge] = (rotation.reshape(-1, 3) @ AXES[hinge]).reshape(-1, 3)
                rotation = rotation @ turns[hinge]
            rotations.append(rotation)
        return Placed(np.stack(origins, axis=1), np.stack(rotations, axis=1), axes.swapaxes(0, 1))

    def capsules(self, placed: Placed) -> tuple[np.ndarray, np.ndarray]:
        """The solids' world centres (T, n, 3), and the vectors (T, n, 3) from there to one end of their axes."""
        rotations = placed.rotations[:, self.solid_links]
        return placed.origins[:, self.solid_links] + rotate(rotations, self.centres), rotate(rotations, self.halves)

    def sole_depth(self, rotations: np.ndarray) -> np.ndarray:
        """How far the lowest corners of the feet, with `rotations` (..., 2, 3, 3), are below their ankles."""
        up = rotations[..., 2, :]
        return (np.abs(up) @ self.foot_half - up @ self.foot_centre) * self.foot_scales

    def heights(self, placed: Placed) -> np.ndarray:
        """The height (T, n) of each solid's lowest point."""
        up = placed.rotations[:, self.solid_links, 2]
        heights = np.vecdot(up, self.centres) - np.abs(np.vecdot(up, self.halves)) - self.radii
        heights[:, self.is_foot] = -self.sole_depth(placed.rotations[:, FEET])
        return heights + placed.origins[:, self.solid_links, 2]

    def link_centres(self, placed: Placed) -> np.ndarray:
        """The world positions (T, 15, 3) of the links' centres of mass."""
        return placed.origins + rotate(placed.rotations, self.mass_centres)

    def centre_of_mass(self, placed: Placed) -> np.ndarray:
        return self.mass_shares @ self.link_centres(placed)


def _capsule(solid: Solid) -> tuple[float, np.ndarray]:
    if solid.kind == "box":
        length, width, _ = solid.size
        return 1.2 * width, np.array([length - 0.7 * width, 0, 0])
    radius, half_length = (*solid.size, 0.0)[:2]
    return radius, half_length * np.array(solid.axis)
