"""A body among a task's props and terrain, as one compiled model."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np

from avatar.skeleton import quaternion_to_matrix
from shapegym.body.anatomy import JOINTS, LINKS
from shapegym.body.geometry import stature
from shapegym.body.mjcf import body_mjcf
from shapegym.body.model import CONDITIONING_SIZE, Body, Sizes, build_body
from shapegym.body.shape import BodyShape

_OBJECT, _SENSOR = mujoco.mjtObj, mujoco.mjtSensor
_COUNT_CONTACTS = [1 << mujoco.mjtConDataField.mjCONDATA_FOUND.value, 0, 1]  # what to give, no reduction, one slot
_ARENA_BYTES = 8 << 20  # a body lying on a height field makes hundreds of contacts
_GREY = (0.62, 0.66, 0.6, 1.0)
# One call casts many rays only from one point. From this high, they are vertical to a part in 100,000 a metre.
_SKY = 1e5
_GROUND_GROUP = np.array([0, 1, 0, 0, 0, 0], np.uint8)
_MOST_KEPT = 256


class Measurements(Sizes):
    """One body's `Sizes` as floats, with its `shape` and its `stature` in metres."""

    shape: BodyShape
    stature: float


Furnish = Callable[[mujoco.MjSpec, Measurements], None]


@dataclass(frozen=True, eq=False)
class Scene(Body):
    """A `Body` whose model also holds terrain, which is the world body's geoms, and props, its other children."""

    def __reduce__(self) -> tuple:
        return Scene, (self.shape, self.model, self.sizes)

    @cached_property
    def _terrain(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = copy(self.model)
        model.geom_group = (model.geom_bodyid == 0) & ((model.geom_contype | model.geom_conaffinity) != 0)
        model.geom_rgba, model.geom_matid = 1.0, -1  # rays pass through what is invisible
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        return model, data

    @cached_property
    def boxes(self) -> np.ndarray:
        """The terrain's box geoms, in the order in which they were added."""
        return np.flatnonzero((self.model.geom_bodyid == 0) & (self.model.geom_type == mujoco.mjtGeom.mjGEOM_BOX))

    @cached_property
    def level(self) -> float | None:
        """The ground's height, if the terrain is nothing but a level floor."""
        floor = self.model.geom("floor")
        is_level = floor.type == mujoco.mjtGeom.mjGEOM_PLANE and not floor.quat[1:3].any()
        return float(floor.pos[2]) if is_level and self.model.body_geomnum[0] == 1 else None

    @cached_property
    def _tree(self) -> tuple[np.ndarray, ...]:
        """The terrain's bounding volumes, the `boxes` in each laid end to end, and where each one's begin."""
        model = self.model
        holds = np.zeros((model.body_bvhnum[0], len(self.boxes)), dtype=bool)
        for node in reversed(range(len(holds))):  # children follow their parents
            children = [child for child in model.bvh_child[node] if child >= 0]
            holds[node] = holds[children].any(axis=0) if children else self.boxes == model.bvh_nodeid[node]
        holders, held = np.nonzero(holds)
        nodes, firsts = np.unique(holders, return_index=True)
        return nodes, held, firsts

    def arranged(self, boxes: np.ndarray) -> "Scene":
        """A copy whose terrain's boxes have these (B, 10) centres, orientations as wxyz, and half sizes."""
        model, geoms, centre, size = copy(self.model), self.boxes, boxes[:, :3], boxes[:, 7:]
        turn = boxes[:, 3:7] / np.linalg.norm(boxes[:, 3:7], axis=1, keepdims=True)
        model.geom_pos[geoms], model.geom_quat[geoms], model.geom_size[geoms] = centre, turn, size
        # The compiler derives the rest. Each node of the hierarchy grows to hold its boxes where they now are.
        model.geom_sameframe[geoms], model.geom_rbound[geoms] = 0, np.linalg.norm(size, axis=1)
        model.geom_aabb[geoms, 3:], (nodes, held, firsts) = size, self._tree
        extent = np.vecdot(np.abs(quaternion_to_matrix(turn)), size[:, None])
        middle, half = model.bvh_aabb[nodes, :3], model.bvh_aabb[nodes, 3:]
        low = np.minimum(middle - half, np.minimum.reduceat((centre - extent)[held], firsts))
        high = np.maximum(middle + half, np.maximum.reduceat((centre + extent)[held], firsts))
        model.bvh_aabb[nodes] = np.hstack([high + low, high - low]) / 2
        return Scene(self.shape, model, self.sizes)

    def ground_height(self, points: np.ndarray) -> np.ndarray:
        """(K,) the height of the terrain's top at `points` (K, 2)."""
        centre, count = points[0], len(points)
        rays = np.column_stack([points - centre, np.full(count, -_SKY)]) / _SKY
        lengths = np.empty(count)  # in units of a ray, which falls by 1
        origin, hit = np.array([*centre, _SKY]), np.empty(count, np.int32)
        mujoco.mj_multiRay(
            *self._terrain, origin, rays.ravel(), _GROUND_GROUP, True, -1, hit, lengths, None, count, 1e9
        )
        return _SKY - lengths


@dataclass(frozen=True)
class Scenery:
    """A scene at one instant, for drawing. Body 0 carries the terrain, and may be turned about the vertical."""

    scene: Scene
    positions: np.ndarray  # (B, 3) of every body of the scene's model, in the world
    rotations: np.ndarray  # (B, 3, 3)

    @property
    def props(self) -> np.ndarray:
        """(P, 3) the position of each prop."""
        tops = np.flatnonzero(self.scene.model.body_parentid == 0)
        return self.positions[tops[2:]]  # after the world and the pelvis

    def moved(self, rotation: np.ndarray, shift: np.ndarray) -> "Scenery":
        return Scenery(self.scene, self.positions @ rotation.T + shift, rotation @ self.rotations)


def ground_under(point: np.ndarray, scenery: Scenery | None) -> float:
    """The height of the ground at `point` (2,) or (3,)."""
    if scenery is None:
        return 0.0
    local = (point[:2] - scenery.positions[0, :2]) @ scenery.rotations[0, :2, :2]
    return float(scenery.scene.ground_height(local[None])[0])


def is_aloft(goal: np.ndarray, scenery: Scenery | None) -> bool:
    """Whether a goal (3,) is a point in the air, rather than a spot on the ground."""
    return bool(goal[2] > ground_under(goal, scenery) + 1e-3)


def scene_spec(shape: BodyShape, integrator: str, furnish: Furnish) -> mujoco.MjSpec:
    """The body's MJCF after `furnish`, with sensors for the terrain and for each prop."""
    spec, name = mujoco.MjSpec.from_string(body_mjcf(shape, integrator)), furnish.__qualname__
    spec.memory = _ARENA_BYTES
    # The body's own default is frictionless, which suits only contacts between its links.
    spec.default.geom.condim, spec.default.geom.rgba = 3, _GREY
    body = Measurements(*build_body(shape, integrator).sizes)
    body.shape, body.stature = shape, stature(shape)
    furnish(spec, body)
    if (floor := spec.geom("floor")) is None:
        raise ValueError(f"{name} deletes the floor, which is the ground wherever there is no other: lower it instead")
    if floor.type == mujoco.mjtGeom.mjGEOM_PLANE:
        floor.size[:2] = 0.0  # a plane collides without end, but rays stop at its size
    links = spec.body(LINKS[0])
    inside = len(links.find_all("body")) + 1, len(links.find_all("joint")) - 1, len(spec.actuators)
    if inside != (len(LINKS), len(JOINTS), len(JOINTS)):
        raise ValueError(f"{name} changes the links, hinges or actuators: a scene adds only to spec.worldbody")
    for link in LINKS:
        sensor = spec.sensor(f"{link}_on_floor")
        sensor.objtype, sensor.objname = _OBJECT.mjOBJ_BODY, "world"
    for prop in spec.worldbody.bodies:
        if not prop.name:
            raise ValueError(f"{name} adds a body without a name: a prop is known by its name")
        if prop.name != LINKS[0]:
            _add_sensors(spec, prop.name)
    return spec


def _add_sensors(spec: mujoco.MjSpec, prop: str) -> None:
    subject = {"objtype": _OBJECT.mjOBJ_XBODY, "objname": prop}  # for a contact, that is the whole subtree
    spec.add_sensor(name=f"{prop}_velocity", type=_SENSOR.mjSENS_FRAMELINVEL, **subject)
    spec.add_sensor(name=f"{prop}_angular_velocity", type=_SENSOR.mjSENS_FRAMEANGVEL, **subject)
    for name, other in {f"{prop}_on_floor": "world", **{f"{link}_on_{prop}": link for link in LINKS}}.items():
        against = {"reftype": _OBJECT.mjOBJ_BODY, "refname": other}
        spec.add_sensor(name=name, type=_SENSOR.mjSENS_CONTACT, intprm=_COUNT_CONTACTS, **subject, **against)


def scene_mjcf(shape: BodyShape, integrator: str, furnish: Furnish) -> str:
    """What `write_mjcf` writes for a body, with the scene around it. MuJoCo writes six significant digits."""
    spec, vector = scene_spec(shape, integrator, furnish), build_body(shape, integrator).sizes[:CONDITIONING_SIZE]
    spec.add_numeric(name="shape", data=vector, size=len(vector))
    return spec.to_xml()


class Scenes:
    """Compiles each shape's scene once. A batch needs them all to have the same parts."""

    def __init__(self, furnish: Furnish, integrator: str) -> None:
        self._furnish, self._integrator = furnish, integrator
        self._kept: dict[BodyShape, Scene] = {}
        self._first: tuple[BodyShape, tuple] | None = None

    def __call__(self, shape: BodyShape) -> Scene:
        if shape not in self._kept:
            if len(self._kept) == _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[shape] = self._compile(shape)
        return self._kept[shape]

    def _compile(self, shape: BodyShape) -> Scene:
        spec, name = scene_spec(shape, self._integrator, self._furnish), self._furnish.__qualname__
        try:
            model = spec.compile()
        except ValueError as error:
            raise ValueError(f"{name} gives a model that MuJoCo cannot compile: {error}") from None
        parts = model.ngeom, model.nsite, model.jnt_type.tolist(), [body.name for body in spec.bodies]
        self._first = self._first or (shape, parts)
        if parts != self._first[1]:
            raise ValueError(
                f"{name} adds other geoms, bodies or joints for {shape} than for {self._first[0]}:"
                " only their sizes and places may depend on the body"
            )
        return Scene(shape, model, build_body(shape, self._integrator).sizes)
