"""The stage that bodies are drawn on: floor, sky and sun, figures, scenery and goals, and where the camera goes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np

from avatar.skeleton import quaternion_to_matrix
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.render.backdrop import DARK_TILE, LIGHT_TILE, TILE_METRES, ZENITH
from shapegym.render.mannequin import mannequin
from shapegym.render.scenery import surfaces
from shapegym.render.shadows import GLOW, ONTO_FLOOR, SHADE, SUN, cast
from shapegym.render.skins import Skins
from shapegym.render.software import SUPERSAMPLING
from shapegym.sim.scene import Scene, Scenery, ground_under, is_aloft

if TYPE_CHECKING:
    from avatar.runtime.skin import Skin

MOST_FIGURES = 64
_FIELD_OF_VIEW = 30.0  # degrees, vertically
_SUITS = ((0.16, 0.5, 0.85), (0.93, 0.45, 0.16), (0.85, 0.25, 0.35), (0.1, 0.62, 0.58), (0.55, 0.38, 0.82))
_JOINTS, _SHELL = (0.17, 0.19, 0.24), (0.93, 0.91, 0.87)
_GOAL, _REACHED = (0.85, 0.5, 0.02), (0.08, 0.62, 0.2)
_AIR_RADIUS, _GROUND_RADIUS = 0.15, 0.5
_ARROW_HEAD, _SECOND_ARROW = 0.11, (0.25, 0.2, 0.55)  # the head's half length in metres; a colour
_NEAR = 1.6  # in statures: how far toward a prop the picture reaches
_SHADOW_PIXELS, _SHADOW_REACH = 2048, 6.0  # the latter is metres beyond the figures
_UNTURNED = np.eye(3).ravel()
_GEOM = mujoco.mjtGeom


def _numbers(values: Iterable[float]) -> str:
    return " ".join(map(str, values))


_STAGE = f"""<mujoco>
  <statistic extent="1"/>
  <visual>
    <global fovy="{_FIELD_OF_VIEW}" offwidth="{{width}}" offheight="{{height}}"/>
    <quality shadowsize="0" offsamples="4" numslices="{{slices}}" numstacks="{{stacks}}" numquads="1"/>
    <map znear="0.3" zfar="120" haze="0.25"/>
    <rgba haze="0.86 0.9 0.95 1"/>
    <headlight ambient="0.56 0.57 0.6" diffuse="0.22 0.22 0.22" specular="0 0 0"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="{_numbers(ZENITH)}" rgb2="1 1 1" width="64" height="384"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="{_numbers(LIGHT_TILE)}" rgb2="{_numbers(DARK_TILE)}"
             width="256" height="256"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="{1 / TILE_METRES} {1 / TILE_METRES}"
              specular="0"/>
    <mesh name="ball" builtin="sphere" params="2" scale="{_AIR_RADIUS} {_AIR_RADIUS} {_AIR_RADIUS}"
          smoothnormal="true"/>
    <mesh name="disc" builtin="cone" params="40 1" scale="{_GROUND_RADIUS} {_GROUND_RADIUS} 0.004"/>
    <mesh name="head" builtin="cone" params="16 0" scale="0.075 0.075 {_ARROW_HEAD}"/>
  </asset>
  <worldbody>
    <light directional="true" dir="{_numbers(SUN)}" diffuse="0.46 0.44 0.39" specular="0.3 0.3 0.3"
           castshadow="false"/>
    <geom type="plane" size="0 0 10" material="tiles"/>
  </worldbody>
</mujoco>"""


@dataclass(frozen=True)
class Figure:
    """A body to draw. A goal on the ground is a disc, and one in the air a ball; it turns green when `reached`."""

    shape: BodyShape
    qpos: np.ndarray  # (35,)
    goal: np.ndarray | None = None  # (3,)
    reached: bool = False
    colour: int = 0
    skin: "Skin | None" = None  # from `body_skin` or `character_skin`, in place of the mannequin
    scenery: Scenery | None = None
    arrows: np.ndarray | None = None  # (K, 3) world vectors; the first turns green when `reached`


@dataclass
class View:
    """The camera's direction in degrees (azimuth 90 looks along +Y), and how close it is. It follows the figures."""

    azimuth: float = 140.0
    elevation: float = -11.0
    zoom: float = 1.0
    fixed: tuple[tuple[float, float, float], float] | None = None  # instead, the point it looks at and its distance

    def orbit(self, right: float, down: float) -> None:
        self.azimuth -= 0.3 * right
        self.elevation = min(-1.0, max(-89.0, self.elevation - 0.3 * down))

    def scroll(self, notches: float) -> None:
        self.zoom = min(4.0, max(0.25, self.zoom * 1.1**notches))


def _beside(figure: Figure, centre: np.ndarray, height: float, ground: float) -> np.ndarray:
    """(K, 3) further points on the ground for the picture to hold: toward each prop, and the arrows' room."""
    offsets = figure.scenery.props[:, :2] - centre if figure.scenery else np.empty((0, 2))
    offsets /= np.maximum(np.linalg.norm(offsets, axis=1, keepdims=True) / (_NEAR * height), 1.0)
    if figure.arrows is not None:  # the same whichever way they point, or the camera would jump with each command
        offsets = np.vstack([offsets, 0.6 * height * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])])
    return np.column_stack([centre + offsets, np.full(len(offsets), ground)])


class Stage:
    """Fills `scene`. A mannequin is primitives, so a new one costs no upload; `skins` and `scenes` are fixed.

    Round things have fewer facets the more `figures` share the picture: without a GPU, triangles cost the most.
    Flattened shadows suit only a floor, so over terrain they come from MuJoCo's shadow map.
    Otherwise a stage for `software` is `bare`: it has no floor or sky, and is supersampled in place of multisampled.
    """

    def __init__(
        self,
        width: int,
        height: int,
        figures: int = 1,
        skins: Sequence["Skin"] = (),
        scenes: Sequence[Scene] = (),
        software: bool = False,
    ) -> None:
        stacks = 2 * int(np.clip(round(height**0.5 / 5.3 / figures**0.25), 2, 6))
        self._flat_shadows = all(scene.level == 0 for scene in scenes)
        self.bare = software and self._flat_shadows
        self.scale = SUPERSAMPLING if self.bare else 1  # of what is drawn, over the picture's size
        size = {"width": self.scale * width, "height": self.scale * height}
        spec = mujoco.MjSpec.from_string(_STAGE.format(**size, slices=2 * stacks, stacks=stacks))
        if self.bare:
            spec.visual.quality.offsamples = 0
            spec.delete(spec.geoms[0])
        self.shadow_reach = _SHADOW_REACH  # half the side of the shadow map, in metres
        self.skins, self._skins = tuple(skins), Skins(spec, skins)
        self.scenes = tuple(scenes)
        if not self._flat_shadows:
            spec.visual.quality.shadowsize, spec.lights[0].castshadow = _SHADOW_PIXELS, True
            spec.geoms[0].pos[2] = min(0.0, *(scene.model.geom("floor").pos[2] - 0.002 for scene in scenes))
        for slot, scene in enumerate(scenes):
            for index, surface in enumerate(surfaces(scene)):
                mesh = spec.add_mesh(name=f"{slot}/{index}", inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
                mesh.uservert, mesh.userface = surface.vertices.ravel(), surface.faces.ravel()
        self.model = spec.compile()
        room = 130 + 2 * max((len(surfaces(scene)) for scene in scenes), default=0)
        self.scene = mujoco.MjvScene(self.model, room * MOST_FIGURES)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SKYBOX] = not self.bare
        self._data, self._options, self._camera = mujoco.MjData(self.model), mujoco.MjvOption(), mujoco.MjvCamera()
        self._poser = mujoco.MjData(build_body(BodyShape()).model)
        mujoco.mj_forward(self.model, self._data)

    def set(self, figures: Sequence[Figure], view: View, aspect: float) -> None:
        """Show `figures`, all in view of a picture `aspect` times as wide as it is high."""
        if not 1 <= len(figures) <= MOST_FIGURES:
            raise ValueError(f"A picture shows 1 to {MOST_FIGURES} bodies, not {len(figures)}")
        posed = [self._pose(figure) for figure in figures]
        self._aim(figures, np.array([centre for centre, _, _ in posed]), view, aspect)
        # Otherwise the endless floor is centred on the previous picture's camera.
        mujoco.mjv_updateCamera(self.model, self._data, self._camera, self.scene)
        mujoco.mjv_updateScene(
            self.model, self._data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, self.scene
        )
        slots, flat_shadows = count(), self._flat_shadows
        if not flat_shadows:
            self._cast_shadows(np.array([centre for centre, _, _ in posed]))
        for figure, (centre, positions, rotations) in zip(figures, posed, strict=True):
            parts, paints = mannequin(figure.shape), (_SUITS[figure.colour % len(_SUITS)], _JOINTS, _SHELL)
            if figure.skin is not None:
                self._skins.show(self.scene, next(slots), figure.shape, figure.qpos, paints[0], flat_shadows)
            else:
                spots, flat = cast(positions), ONTO_FLOOR @ rotations
                for i, (kind, paint, size) in enumerate(zip(parts.kinds, parts.paints, parts.sizes, strict=True)):
                    self._add(kind, (*paints[paint], 1.0), size, positions[i], rotations[i].ravel())
                    if flat_shadows:
                        self._add(kind, SHADE, size, spots[i], flat[i].ravel(), glow=GLOW, gloss=0.0)
            if figure.scenery:
                self._add_scenery(figure.scenery)
            if figure.goal is not None:
                self._add_goal(figure.goal, centre, _REACHED if figure.reached else _GOAL, figure.scenery)
            for index, arrow in enumerate(() if figure.arrows is None else figure.arrows):
                tail = np.append(centre, ground_under(centre, figure.scenery) + 0.05 + 0.07 * index)
                self._add_arrow(tail, arrow, _SECOND_ARROW if index else _REACHED if figure.reached else _GOAL)

    def _cast_shadows(self, centres: np.ndarray) -> None:
        """Centre the sun's shadow map on the figures."""
        reach = _SHADOW_REACH + np.ptp(centres, axis=0).max()
        self.scene.lights[self.scene.nlight - 1].pos = self._camera.lookat - 2 * reach * SUN
        self.shadow_reach = reach

    def _add_scenery(self, scenery: Scenery) -> None:
        slot = self.scenes.index(scenery.scene)
        for index, surface in enumerate(surfaces(scenery.scene)):
            pose = scenery.positions[surface.body], scenery.rotations[surface.body]
            self._add_mesh(f"{slot}/{index}", surface.rgba, *pose, gloss=0.05)
            if self._flat_shadows and surface.rgba[3] == 1:
                self._add_mesh(f"{slot}/{index}", SHADE, cast(pose[0]), ONTO_FLOOR @ pose[1], glow=GLOW, gloss=0.0)

    def _pose(self, figure: Figure) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model, data, parts = build_body(figure.shape).model, self._poser, mannequin(figure.shape)
        data.qpos = figure.qpos
        mujoco.mj_kinematics(model, data)
        frames = data.xmat[parts.bodies].reshape(-1, 3, 3)
        positions = data.xpos[parts.bodies] + (frames @ parts.positions[..., None])[..., 0]
        # The centre of mass, because it moves more smoothly than any link.
        centre = model.body_mass @ data.xipos[:, :2] / model.body_mass.sum()
        return centre, positions, frames @ parts.rotations

    def _aim(self, figures: Sequence[Figure], centres: np.ndarray, view: View, aspect: float) -> None:
        heights = np.array([mannequin(figure.shape).height for figure in figures])
        grounds = np.array([ground_under(*each) for each in zip(centres, (f.scenery for f in figures), strict=True)])
        azimuth, elevation = np.radians([view.azimuth, view.elevation])
        ahead = np.array([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)])
        right = np.array([np.sin(azimuth), -np.cos(azimuth), 0.0])
        beside = np.vstack([_beside(*each) for each in zip(figures, centres, heights, grounds, strict=True)])
        spots = np.vstack([centres, beside[:, :2]])
        target = np.array([*(spots.min(axis=0) + spots.max(axis=0)) / 2, (grounds + 0.53 * heights).max()])
        # Back off until the picture holds each figure, with room to raise an arm, and each goal in the air.
        columns = [np.column_stack([centres, grounds + share * heights]) - target for share in (-0.12, 1.2)]
        goals = [each.goal - target for each in figures if each.goal is not None and is_aloft(each.goal, each.scenery)]
        goals += list(beside - target)
        points, slope = np.vstack([*columns, *goals]), np.tan(np.radians(_FIELD_OF_VIEW) / 2)
        margins = np.array([*[(0.3 + 0.25 * height, 0.0) for height in heights] * 2, *[(0.2, 0.2)] * len(goals)])
        extents = (np.abs(points @ np.array([right, np.cross(right, ahead)]).T) + margins) / (aspect, 1.0)
        distance = (extents.max(axis=1) / slope - points @ ahead).max()
        if self.scenes and len(figures) == 1 and not len(beside):
            distance *= 1.25  # for the terrain around it
        camera = self._camera
        camera.lookat, camera.distance = view.fixed or (target, distance / view.zoom)
        camera.azimuth, camera.elevation = view.azimuth, view.elevation

    def _add_goal(
        self, goal: np.ndarray, centre: np.ndarray, colour: tuple[float, ...], scenery: Scenery | None
    ) -> None:
        foot = np.append(goal[:2], ground_under(goal, scenery))
        if is_aloft(goal, scenery):
            self._add_mesh("ball", (*colour, 0.4), goal, glow=0.5)
            self._add(_GEOM.mjGEOM_SPHERE, (*colour, 1.0), (0.035, 0, 0), goal, glow=0.5)
            pole = (0.004, (goal[2] - foot[2]) / 2, 0)
            self._add(_GEOM.mjGEOM_CYLINDER, (*colour, 0.6), pole, (goal + foot) / 2, glow=0.5)
            self._add(_GEOM.mjGEOM_CYLINDER, (*colour, 0.8), (0.06, 0.003, 0), foot)
            return
        self._add_mesh("disc", (*colour, 0.55), foot, glow=0.3)
        self._add(_GEOM.mjGEOM_CYLINDER, (*colour, 1.0), (0.08, 0.006, 0), foot, glow=0.3)
        # A trail of dots shows the way to a goal that is out of the picture.
        distance = float(np.hypot(*(centre - goal[:2])))
        for along in np.arange(_GROUND_RADIUS + 0.25, distance - 0.2, 0.4)[-20:]:
            spot = goal[:2] + (centre - goal[:2]) * along / distance
            place = (*spot, ground_under(spot, scenery))
            self._add(_GEOM.mjGEOM_CYLINDER, (*colour, 1.0), (0.04, 0.003, 0), place, glow=0.3)

    def _add_arrow(self, tail: np.ndarray, vector: np.ndarray, colour: tuple[float, ...]) -> None:
        if (length := float(np.linalg.norm(vector))) < _ARROW_HEAD / 2:
            return
        turn, along, shaft = np.empty(4), vector / length, max(length - 2 * _ARROW_HEAD, 0.01)
        mujoco.mju_quatZ2Vec(turn, along)
        rotation, rgba = quaternion_to_matrix(turn).ravel(), (*colour, 1.0)
        self._add(_GEOM.mjGEOM_CYLINDER, rgba, (0.025, shaft / 2, 0), tail + along * shaft / 2, rotation, glow=0.3)
        self._add_mesh("head", rgba, tail + along * (shaft + _ARROW_HEAD), rotation, glow=0.3)

    def _add_mesh(
        self, name: str, rgba: Any, position: np.ndarray, rotation: np.ndarray = _UNTURNED, **finish: float
    ) -> None:
        """Goals are large, so they are meshes, which stay round however few facets the primitives have."""
        mesh, rotation = self.model.mesh(name).id, rotation.reshape(3, 3)
        # MuJoCo stores a mesh about its centre and along its principal axes.
        centre, axes = self.model.mesh_pos[mesh], quaternion_to_matrix(self.model.mesh_quat[mesh])
        self._add(
            _GEOM.mjGEOM_MESH, rgba, np.ones(3), position + rotation @ centre, (rotation @ axes).ravel(), **finish
        )
        self.scene.geoms[self.scene.ngeom - 1].dataid = 2 * mesh  # odd numbers are convex hulls

    def _add(
        self,
        kind: Any,
        rgba: Any,
        size: Any,
        position: Any,
        rotation: Any = _UNTURNED,
        glow: float = 0.0,
        gloss: float = 0.35,
    ) -> None:
        geom = self.scene.geoms[self.scene.ngeom]
        mujoco.mjv_initGeom(geom, kind, size, position, rotation, rgba)
        geom.emission, geom.specular, geom.shininess, geom.transparent = glow, gloss, 0.35, rgba[3] < 1
        geom.camdist = np.linalg.norm(self.scene.camera[0].pos - position) if geom.transparent else 0.0
        self.scene.ngeom += 1
