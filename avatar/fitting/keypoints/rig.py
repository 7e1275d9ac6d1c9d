"""The landmarks as a proxy of their own, which the solver poses and differentiates as it does the skin."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from avatar.fitting.fit import searcher
from avatar.fitting.keypoints.landmarks import SOLES, Landmark
from avatar.fitting.solver.proxy import JOINTS, PLACED, Proxy
from avatar.fitting.solver.shape_map import ShapeMap
from avatar.fitting.solver.terms.priors import PosePrior
from avatar.runtime.model import Avatar
from avatar.skeleton import JOINT_INDEX, NUM_JOINTS, PARENTS, unit

_MODES = 14  # of shape that are solved for: those that move the landmarks most
_EXAMPLES = 300
_MARKER_RADIUS = 0.009  # metres from the skin to a marker's centre
_NEAR_SKIN = 0.007  # the standard deviation of that


@dataclass(frozen=True, eq=False)
class Rig:
    """Its proxies' points are the K landmarks, followed by the four SOLES."""

    landmarks: tuple[Landmark, ...]
    every_shape: Proxy  # with all of the skin's modes
    deviations: np.ndarray  # (K, 3, 3) rows of independent ways in which each landmark's offset may be wrong
    prior: PosePrior
    mapping: ShapeMap

    @cached_property
    def _main(self) -> np.ndarray:
        return np.argsort(-np.square(self.every_shape.point_modes).sum(axis=(1, 2)))[:_MODES]

    @cached_property
    def any_shape(self) -> Proxy:
        """The proxy with the modes that the landmarks can show."""
        full, main = self.every_shape, self._main
        return replace(full, point_modes=full.point_modes[main], joint_modes=full.joint_modes[main], modes=main)

    @cached_property
    def any_proportions(self) -> Proxy:
        """The same at the average height, for one camera, to which a tall person looks like a short one nearer."""
        proxy = self.any_shape
        growth = unit(proxy.joint_modes[:, JOINT_INDEX["head"], 1] - proxy.joint_modes[:, JOINT_INDEX["left_foot"], 1])
        level = (np.eye(len(growth)) - np.outer(growth, growth)).astype(np.float32)
        point_modes, joint_modes = (np.tensordot(level, each, 1) for each in (proxy.point_modes, proxy.joint_modes))
        return replace(proxy, point_modes=point_modes, joint_modes=joint_modes)

    def proxy(self, shape: np.ndarray | None, monocular: bool) -> Proxy:
        """With modes for as much of the shape as is unknown and can be seen."""
        return self.of_shape(shape) if shape is not None else self.any_proportions if monocular else self.any_shape

    @cached_property
    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """States (E, 75) of the average body at the origin, and their landmarks (E, K, 3)."""
        states = np.zeros((_EXAMPLES, PLACED))
        states[:, JOINTS] = self.prior.examples[:_EXAMPLES]
        return states, self.every_shape.coarser(len(self.landmarks), 0).pose(states).points.astype(float)

    def shape(self, coefficients: np.ndarray) -> np.ndarray:
        """(96,) the avatar's shape for the `coefficients` of `any_shape`."""
        return self.mapping.shape(coefficients @ np.eye(len(self.every_shape.modes))[self._main])

    def of_shape(self, shape: np.ndarray) -> Proxy:
        """The proxy of one body, with no modes."""
        body = self.every_shape.frozen(self.mapping.coefficients(shape)[0])
        joints = self.mapping.model.joints(shape).astype(np.float32)
        return replace(body, joints=joints, points=body.points + body.weights @ (joints - body.joints))

    def with_offsets(self, proxy: Proxy) -> Proxy:
        """`proxy` with three further modes for each landmark whose place on the body is not exactly known."""
        modes = np.einsum("kv,kdx->kdvx", np.eye(len(self.landmarks), len(proxy.points)), self.deviations)
        modes = modes[self.deviations.any(axis=2)]
        return replace(
            proxy,
            point_modes=np.concatenate([proxy.point_modes, modes], dtype=np.float32),
            joint_modes=np.pad(proxy.joint_modes, [(0, len(modes)), (0, 0), (0, 0)]),
            modes=np.arange(len(proxy.modes) + len(modes)),
        )


@lru_cache(maxsize=16)
def make_rig(model: Avatar, landmarks: tuple[Landmark, ...]) -> Rig:
    search, carried = searcher(model, None), (*landmarks, *SOLES)
    skin, joints = search.proxy, [JOINT_INDEX[each.joint] for each in carried]
    offsets, shares = np.array([each.offset for each in carried]), np.array([[each.share] for each in carried])
    weights = shares * np.eye(NUM_JOINTS)[joints] + (1 - shares) * np.eye(NUM_JOINTS)[np.take(PARENTS, joints)]
    points, modes = skin.joints[joints] + offsets, skin.joint_modes[:, joints]
    deviations = np.array([each.spread * np.eye(3) for each in landmarks])
    for index, landmark in enumerate(carried):
        if landmark.spread > 0.05 or not offsets[index].any():
            continue
        near = np.argsort(np.linalg.norm(skin.points - points[index], axis=1))[:4]
        patch, growth = skin.points[near].mean(axis=0), skin.point_modes[:, near].mean(axis=1) - modes[:, index]
        if landmark.marker:
            normal = unit(skin.normals[near].sum(axis=0))
            points[index] += ((patch - points[index]) @ normal + _MARKER_RADIUS) * normal
            deviations[index] += (_NEAR_SKIN - landmark.spread) * np.outer(normal, normal)
        # A point on the skin moves with it, one at the joint with the joint, and one between by some of each.
        depth = 0 if landmark.marker else np.linalg.norm(points[index] - patch) / np.linalg.norm(offsets[index])
        modes[:, index] += growth * max(0, 1 - depth)
    points, weights = points.astype(np.float32), weights.astype(np.float32)
    proxy = replace(skin, points=points, normals=np.zeros_like(points), weights=weights, point_modes=modes)
    return Rig(landmarks, proxy, deviations, search.prior, ShapeMap(model, skin.coarser(128)))
