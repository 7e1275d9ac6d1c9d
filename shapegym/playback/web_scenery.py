"""A task's terrain, props and arrows in the web viewer."""

from typing import Any

import numpy as np

from avatar.skeleton import matrix_to_quaternion
from avatar.viewer.stage import Stage
from shapegym.render.scenery import surfaces
from shapegym.sim.scene import Scene, Scenery

_ARROW = np.array(
    [(0, -0.03, 0), (0.8, -0.03, 0), (0.8, 0.03, 0), (0, 0.03, 0), (0.75, -0.12, 0), (1, 0, 0), (0.75, 0.12, 0)]
)
_ARROW_FACES = np.array([(0, 1, 2), (0, 2, 3), (4, 5, 6)])
_FIRST, _REACHED, _OTHERS = (235, 150, 20), (30, 170, 70), (65, 50, 140)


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


class ArrowNodes:
    """A task's `arrows`, flat on the ground."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._nodes: list[Any] = []

    def show(self, arrows: np.ndarray, tail: np.ndarray, reached: bool) -> None:
        for index in range(len(self._nodes), len(arrows)):
            name = f"/world/arrow{index}"
            self._nodes.append(self._stage.scene.add_mesh_simple(name, _ARROW, _ARROW_FACES, color=_OTHERS))
        for index, node in enumerate(self._nodes):
            node.visible = index < len(arrows)
        for index, (node, (x, y, _)) in enumerate(zip(self._nodes, arrows.tolist(), strict=False)):
            half = np.arctan2(y, x) / 2
            node.position, node.wxyz = tail + np.array([0, 0, 0.01 * (1 + index)]), (np.cos(half), 0, 0, np.sin(half))
            node.scale = max(float(np.hypot(x, y)), 1e-3), 1.0, 1.0
            node.color = _OTHERS if index else _REACHED if reached else _FIRST
