"""Laying the template on a field: at once on the shipped one, and by closest points on a personal or retrained one."""

from functools import cache, lru_cache

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from avatar.runtime.contract import SHAPE_SIZE
from avatar.runtime.interface import BodyModel
from avatar.runtime.meshing import check_extent
from avatar.runtime.template import LEGS_APART, closed_skin
from avatar.runtime.template_space import template_space
from avatar.skeleton import rotate

_CELL = 0.01  # metres between the vertices at which the field is asked
_NEIGHBOURS = 10
_SMOOTHING = (40, 20, 10, 4, 2, 0)  # passes in each round of closest points
_LONGEST_STEP = 0.03
_NOISE = 0.01  # metres: how far clothes may be from the best of the linear model's bodies


def closed_vertices(model: BodyModel, shape: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """(C, 3) the template's closed mesh on the T-posed field of `shape`, which has these `joints`."""
    space = template_space()
    check_extent(joints)
    if model.sha256 == space.field_sha256:
        return space.vertices(space.coefficients(joints, shape))
    return _registered(model, shape.astype(np.float32).tobytes()).copy()


def normal_modes(vertices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(len(rows), 96) how far each coefficient moves these `rows` of `vertices` (C, 3) outwards."""
    space = template_space()
    return np.einsum("mvx,vx->vm", space.mirrored(space.modes, rows), space.normals(vertices)[rows])


@lru_cache(maxsize=4)
def _registered(model: BodyModel, code: bytes) -> np.ndarray:
    """The linear model's nearest body, and then ever finer steps towards the field, which keep ears and toes whole."""
    space, shape, (nodes, blend) = template_space(), np.frombuffer(code, np.float32), _nodes()
    joints, between = model.joints(shape), blend[nodes]

    def misfit(vertices: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        points, turns = (each[rows] for each in closed_skin(space, vertices, joints).deformed(LEGS_APART, None))
        return model.sdf(points, shape, LEGS_APART) - space.standoff[rows], points, turns

    start = space.coefficients(joints, np.zeros(SHAPE_SIZE)).clip(-3, 3)
    coefficients, few = start, nodes[::4]
    for _ in range(4):
        vertices = space.vertices(coefficients)
        gaps = misfit(vertices, few)[0]
        weights = 1 / np.hypot(gaps, _NOISE)
        system = np.vstack([normal_modes(vertices, few) * weights[:, None], np.eye(SHAPE_SIZE)])
        coefficients = coefficients - np.linalg.lstsq(system, np.append(gaps * weights, coefficients - start))[0]
    vertices = space.vertices(coefficients)
    for passes in _SMOOTHING:
        gaps, points, turns = misfit(vertices, nodes)
        outwards = rotate(turns.mT, model.gradient(points, shape, LEGS_APART))
        steps = -gaps.clip(-_LONGEST_STEP, _LONGEST_STEP)[:, None] * outwards
        steps /= np.linalg.norm(outwards, axis=1, keepdims=True).clip(1)
        for _ in range(passes):
            steps = between @ steps
        vertices = (vertices + blend @ steps).astype(np.float32)
    return vertices


@cache
def _nodes() -> tuple[np.ndarray, sparse.csr_array]:
    """N vertices that are about evenly spread, and the (C, N) weights that interpolate between them."""
    space = template_space()
    points = closed_skin(space, space.mirrored(space.mean), space.mean_joints).posed_vertices(LEGS_APART)
    nodes = np.unique(np.rint(points / _CELL).astype(int), axis=0, return_index=True)[1]
    distances, nearest = KDTree(points[nodes]).query(points, _NEIGHBOURS)
    weights = np.exp(-3 * (distances / distances[:, -1:]) ** 2) - np.exp(-3)
    weights /= weights.sum(axis=1, keepdims=True)
    return nodes, sparse.csr_array((weights.ravel(), nearest.ravel(), _NEIGHBOURS * np.arange(len(points) + 1)))
