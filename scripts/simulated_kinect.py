"""Clothed people in a room, as a first-generation Kinect records them. `benchmark_fitting.py` fits these frames."""

from dataclasses import dataclass

import numpy as np
import trimesh
from scipy import ndimage, sparse
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from avatar.runtime.meshing import adjacency
from avatar.runtime.picture import _rasterise
from avatar.skeleton import JOINT_INDEX, both, forward_kinematics, unit
from avatar.training.bodies.meshes import Bodies

INTRINSICS = (525.0, 525.0, 319.5, 239.5)
ROWS, COLUMNS = 480, 640
STEP = 0.0029  # of inverse depth, in 1/m: depths are 18 mm apart at 2.5 m
BASELINE = 0.075  # metres from the projector to the camera


@dataclass(frozen=True)
class Frame:
    depth: np.ndarray  # (480, 640) uint16 millimetres, 0 for no return
    box: tuple[int, int, int, int]  # left, top, right and bottom of the person, with a margin
    joints: np.ndarray  # (24, 3) in the camera's frame, in metres
    height: float  # barefoot
    weight: float  # unclothed


def dressed(bodies: Bodies, body: int, pose: np.ndarray, rng: np.random.Generator) -> trimesh.Trimesh:
    """A posed body in a top and trousers or shorts, from snug to baggy, with hair and shoes."""
    skin, rest, joints = bodies.posed(body, pose), bodies.vertices[body], bodies.joints[body]
    x, y, z = np.abs(rest[:, 0]), rest[:, 1], rest[:, 2]
    ankle, knee, chest, neck, head = (
        joints[JOINT_INDEX[name]] for name in ("left_ankle", "left_knee", "spine3", "neck", "head")
    )
    shoulder, wrist = joints[both("shoulder")[0], 0], joints[both("wrist")[0], 0]

    def between(values: np.ndarray, start: float, end: float) -> np.ndarray:
        return np.clip(np.minimum(values - start, end - values) / 0.015, 0, 1)

    hem, cuff = rng.uniform(-0.14, 0.04), rng.choice([shoulder + 0.15, wrist])
    top = between(y, hem, 9) * between(x, -1, cuff) * np.maximum(between(y, -9, neck[1] - 0.01), between(x, 0.11, 9))
    trousers = between(y, knee[1] if rng.random() < 0.2 else ankle[1] + 0.01, 0.08)
    # Cloth hangs: a top stands off more towards its hem, and trousers towards their cuffs.
    loose_top = rng.uniform(0.003, 0.018) + rng.uniform(0, 0.022) * np.clip(1 - y / chest[1], 0, 1)
    loose_legs = rng.uniform(0.002, 0.012) + rng.uniform(0, 0.025) * np.clip(y / ankle[1], 0, 1)
    normals = np.array(skin.vertex_normals)
    ease = np.maximum(top * loose_top, trousers * loose_legs) * (1 - 0.8 * normals[:, 1].clip(0))
    links = adjacency(skin)
    average, covered = sparse.diags_array(1 / links.sum(axis=1)) @ links, np.maximum(top, trousers)[:, None]
    cloth = skin.vertices + ease[:, None] * normals
    for _ in range(25):  # it is taut across hollows
        cloth += covered * (average @ cloth - cloth)
        cloth += (ease - np.vecdot(cloth - skin.vertices, normals)).clip(0)[:, None] * normals
    waves = rng.normal(0, [35, 18, 35], (12, 3))
    folds = np.sin(rest @ waves.T + rng.uniform(0, 7, 12)).sum(axis=1) / 6**0.5
    hair = between(y - 0.8 * (z - head[2]), head[1], 9) * between(x, -1, 0.13) * rng.uniform(0.003, 0.025)
    shoes = between(y, -9, ankle[1] + 0.02) * (0.007 + rng.uniform(0, 0.02) * (rest[:, 1] < ankle[1] - 0.05))
    cloth += (0.3 * ease * folds + hair + shoes)[:, None] * unit(average @ (average @ normals))
    return trimesh.Trimesh(cloth, skin.faces, process=False)


def record(meshes: list[trimesh.Trimesh], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Depths in metres (480, 640) of `meshes` in the camera's frame, 0 for no return; and each pixel's mesh."""
    fx, fy, cx, cy = INTRINSICS
    triangles = []
    for number, mesh in enumerate(meshes):
        x, y, z = mesh.vertices.T
        corners = np.column_stack([fx * x / z + cx, fy * y / z + cy, 1 / z, np.full(len(z), number)])
        triangles.append(corners[mesh.faces[(z[mesh.faces] > 0.3).all(axis=1)]])
    owners, inverse = _rasterise(np.concatenate(triangles), ROWS, COLUMNS)
    inverse = inverse.clip(0)

    def blotches(pixels: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.standard_normal((ROWS, COLUMNS), np.float32), pixels)
        return noise / noise.std()

    # The projector is beside the camera, so it leaves a shadow on one side of everything.
    lit = np.arange(COLUMNS) + fx * BASELINE * inverse
    shadow = lit < np.maximum.accumulate(lit, axis=1) - 1
    # Matching windows of the pattern widens what is in front, and makes its outline ragged.
    widened = ndimage.maximum_filter(inverse, int(rng.choice([1, 3, 5, 7])))
    edges = widened > inverse + 0.01
    inverse, shadow = np.where(edges, widened, inverse), shadow & ~edges
    rows, columns = np.mgrid[:ROWS, :COLUMNS]
    ragged = (rows + blotches(2)).round().clip(0, ROWS - 1), (columns + blotches(2)).round().clip(0, COLUMNS - 1)
    inverse, shadow = (image[tuple(np.array(ragged, int))] for image in (inverse, shadow))
    outline = ndimage.maximum_filter(inverse, 3) - ndimage.minimum_filter(inverse, 3) > 0.02
    flying = outline & (rng.random(outline.shape) < 0.1)
    inverse = np.where(flying, ndimage.uniform_filter(inverse, 3), inverse)
    inverse = STEP * np.round(inverse / STEP + 0.3 * blotches(2) + 0.15 * blotches(12))
    missing = shadow | (inverse < 1 / 8) | (outline & (blotches(3) > 0.7)) | (blotches(6) > 2.6)
    depth = np.where(missing, 0, 1 / inverse.clip(0.01))
    depth[: rng.integers(25)] = depth[:, : rng.integers(25)] = depth[:, COLUMNS - rng.integers(30) :] = 0
    return depth, owners.round()


def scene(bodies: Bodies, body: int, poses: list[np.ndarray], rng: np.random.Generator) -> Frame:
    """`body` in the first of `poses` (3, 24, 3), at any heading, with up to two neighbours in the others.

    The camera is 0.7 to 2 m high and 1.9 to 3.6 m away. In two frames of five, the frame's edge cuts the legs.
    """

    def standing(index: int, pose: np.ndarray, place: np.ndarray) -> tuple[trimesh.Trimesh, np.ndarray]:
        pose = pose.copy()
        pose[0] = (Rotation.from_euler("y", rng.uniform(0, 2 * np.pi)) * Rotation.from_rotvec(pose[0])).as_rotvec()
        mesh = dressed(bodies, index, pose, rng)
        shift = place - [0, mesh.bounds[0, 1], 0]
        return mesh.apply_translation(shift), forward_kinematics(bodies.joints[index], pose)[0] + shift

    person, joints = standing(body, poses[0], np.zeros(3))
    meshes, crown, side = [person], person.bounds[1, 1], rng.choice([-1, 1])
    for pose in poses[1 : 1 + rng.choice(3, p=[0.45, 0.3, 0.25])]:
        side = -side
        place = np.array([side * rng.uniform(0.5, 0.9), 0, rng.uniform(-0.6, 0.35)])
        meshes.append(standing(rng.integers(len(bodies.joints)), pose, place)[0])
        skin = KDTree(person.vertices[::5])
        while skin.query(meshes[-1].vertices[::5], distance_upper_bound=0.025)[0].min() < 1:  # touching, not crossing
            meshes[-1].apply_translation([0.03 * side, 0, 0])
    if rng.random() < 0.2:  # a crate in front
        left, near = rng.uniform(-0.6, 0.1), rng.uniform(0.6, 0.9)
        meshes.append(trimesh.creation.box(bounds=[[left, 0, near], [left + 0.5, rng.uniform(0.3, 0.7), near + 0.3]]))
    wide, back = rng.uniform(0.9, 3), rng.uniform(0.9, 3.5)
    floor = trimesh.creation.box(bounds=[[-wide, -0.001, -min(wide, back)], [wide, 0, min(wide, 1.5)]])
    meshes.append(floor.subdivide().subdivide())
    if rng.random() < 0.7:
        meshes.append(trimesh.creation.box(bounds=[[-4, 0, -back - 0.1], [4, 3, -back]]))

    # Half the vertical field of view is 24.6 degrees. The camera backs off until the part to be framed fits in it.
    lowest = rng.uniform(0.1, 0.55) if rng.random() < 0.4 else -0.15
    camera = np.array([0, rng.uniform(0.7, 2), rng.uniform(1.9, 3.6 if lowest < 0 else 2.6)])
    while np.ptp(spans := np.arctan2(np.array([lowest, crown + 0.05]) - camera[1], camera[2])) > np.radians(46):
        camera[2] += 0.05
    pitch = spans[0] + np.radians(24.6) if lowest > 0 else spans.mean()
    turn = Rotation.from_euler("YXZ", [rng.uniform(-0.35, 0.35), pitch + np.pi, rng.normal(0, 0.03)]).as_matrix()
    depth, owners = record([trimesh.Trimesh((m.vertices - camera) @ turn, m.faces, process=False) for m in meshes], rng)
    rows, columns = np.nonzero(owners == 0)
    box = columns.min() - 10, rows.min() - 10, columns.max() + 10, rows.max() + 10
    bare = trimesh.Trimesh(bodies.vertices[body], bodies.faces, process=False)
    millimetres = (1000 * depth).round().astype(np.uint16)
    return Frame(millimetres, box, (joints - camera) @ turn, bare.extents[1], 1000 * bare.volume)
