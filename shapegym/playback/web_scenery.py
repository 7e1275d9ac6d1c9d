"""A task's terrain and props in the web viewer."""

from typing import Any

from avatar.skeleton import matrix_to_quaternion
from avatar.viewer.stage import Stage
from shapegym.render.scenery import surfaces
from shapegym.sim.scene import Scene, Scenery


class SceneryNodes:
    """A mesh is sent once for each scene. A frame sends only the props' poses."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._scene: Scene | None = None
        self._nodes: list[tuple[int, Any]] = []  # each with its body

    def show(self, scenery: Scenery | None) -> None:
        if (scene := scenery.scene if scenery else None) is not self._scene:
            self._replace(scene)
        for body, node in self._nodes:
            if scenery and body:
                node.position, node.wxyz = scenery.positions[body], matrix_to_quaternion(scenery.rotations[body])

    def _replace(self, scene: Scene | None) -> None:
        for _, node in self._nodes:
            node.remove()
        self._scene, self._nodes = scene, []
        for index, surface in enumerate(surfaces(scene) if scene else ()):
            *colour, opacity = surface.rgba
            look: dict[str, Any] = {"color": colour, "opacity": opacity if opacity < 1 else None, "flat_shading": True}
            node = self._stage.scene.add_mesh_simple(f"/world/scenery{index}", surface.vertices, surface.faces, **look)
            self._nodes.append((surface.body, node))
