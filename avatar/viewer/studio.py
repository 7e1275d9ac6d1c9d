"""`avatar view`: a body to shape, a motion to play on it, a slice through its field, and export."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from avatar.gltf.writer import write_animation
from avatar.motion import Motion
from avatar.motion.clip import AVERAGE_JOINTS
from avatar.runtime.meshing import write_mesh
from avatar.runtime.model import Avatar
from avatar.runtime.skin import Skin
from avatar.skeleton import NUM_JOINTS, matrix_to_quaternion
from avatar.viewer.figure import Figure
from avatar.viewer.shaping import ShapeControls
from avatar.viewer.signed import SignedSlider
from avatar.viewer.slices import PLANES, SIDE, slice_picture
from avatar.viewer.stage import FRAME_RATE, Stage, setting
from avatar.viewer.uploads import read_upload

T_POSE = "T-pose"
_STILL = Motion(np.zeros((1, NUM_JOINTS, 3)), AVERAGE_JOINTS[:1], FRAME_RATE)
_EXPORTS = {f"Mesh, {kind.upper()}": f"avatar.{kind}" for kind in ("glb", "obj", "ply", "stl")}
_EXPORTS |= {f"Template, {kind.upper()}": f"template.{kind}" for kind in ("glb", "obj")}
_EXPORTS |= {"Animation, GLB": "animation.glb", "Shape, NPY": "shape.npy"}


class Studio:
    """`motions` are offered by name, after the T-pose, and `playing` names the one to start with."""

    def __init__(
        self, stage: Stage, model: Avatar, shape: np.ndarray, motions: Mapping[str, Motion], playing: str = T_POSE
    ) -> None:
        self._stage, self._model, self._motions = stage, model, {T_POSE: _STILL, **motions}
        self._seconds, self._shown, self._stale = 0.0, 0, True
        self._skeleton: tuple[str, bytes] | None = None  # the last ASF file that was opened
        self._downloads: dict[Any, tuple[str, bool]] = {}  # by page: the file, and whether it waits for the body
        gui = stage.gui
        stage.server.initial_camera.position, stage.server.initial_camera.look_at = (0.8, 1.3, 3.6), (0, 0.92, 0)
        stage.server.initial_camera.fov = np.radians(38)
        with gui.add_folder("Motion", order=1e6):  # below the shape, whose controls need these to exist
            self._clip = gui.add_dropdown("Clip", list(self._motions), initial_value=playing)
            self._playing = gui.add_checkbox("Play", True)
            self._frame = gui.add_slider("Frame", 0, 1, 1, 0)
            self._speed = gui.add_slider("Speed", 0.1, 2.0, 0.1, 1.0)
        with gui.add_folder("Slice", order=1e6 + 1):
            self._plane = gui.add_dropdown("Plane", ["none", *PLANES])
            self._offset = SignedSlider(stage, "Offset (m)", 1.0, 0.01, self._redraw, hint="From the pelvis")
            self._colouring = gui.add_dropdown("Colour by", ["distance", "part"])
            self._with_body = gui.add_checkbox("With the body", False)
        with gui.add_folder("Export", order=1e6 + 2):
            self._format = gui.add_dropdown("Format", list(_EXPORTS))
            stage.on(gui.add_button("Download").on_click, self._ask_for_download)
        stage.on(self._clip.on_update, self._restart)
        stage.server.on_client_connect(self._offer_upload)
        for control in (self._plane, self._colouring, self._with_body):
            stage.on(control.on_update, self._redraw)
        self._slice = stage.scene.add_image(
            "/world/slice", np.zeros((1, 1, 3), np.uint8), SIDE, SIDE, format="jpeg", jpeg_quality=90, visible=False
        )
        self._slice.cast_shadow = self._slice.receive_shadow = False
        self._shaping = ShapeControls(stage, model, shape, self._dress)

    def advance(self) -> None:
        """Show the next frame."""
        self._shaping.advance()
        self._stage.report(self._offset.problem or self._shaping.status)
        while self._downloads and self._shaping.settled:
            client, download = self._downloads.popitem()
            try:
                self._export(client, *download)
            except (ValueError, OSError) as error:
                self._stage.complain(error)
        if self._frame.value != self._shown:  # the user is scrubbing
            self._seconds, self._stale, self._playing.value = setting(self._frame) / self._motion.fps, True, False
        if self._playing.value and len(self._motion) > 1:
            self._seconds = (self._seconds + setting(self._speed) / FRAME_RATE) % (len(self._motion) / self._motion.fps)
            self._stale = True
        frame = min(int(self._seconds * self._motion.fps + 1e-6), len(self._motion) - 1)
        pelvis = self._motion.translations[frame]
        self._stage.follow(pelvis, at_once=frame < self._shown)
        if not self._stale:
            return
        self._stale, self._shown, self._frame.value = False, frame, frame
        positions, rotations = self._motion.kinematics(slice(frame, frame + 1))
        self._figure.pose(positions[0], rotations[0])
        self._slice.visible = self._plane.value in PLANES
        self._figure.node.visible = self._with_body.value or not self._slice.visible
        if self._slice.visible:
            body = {"shape": self._shaping.shape, "pose": self._motion.poses[frame], "translation": pelvis}
            axes = PLANES[self._plane.value]
            self._slice.position = centre = pelvis - self._offset.value * axes[:, 2]
            self._slice.wxyz = matrix_to_quaternion(axes)
            query = partial(self._model.query, **body)
            self._slice.image = slice_picture(query, centre, axes, self._colouring.value == "part")

    def _dress(self, skin: Skin) -> None:
        self._figure = Figure(self._stage.scene, "/world/body", skin)
        self._redraw()
        self._retarget()

    def _retarget(self) -> None:
        self._motion = self._figure.skin.retarget(self._motions[self._clip.value])
        self._frame.max, self._frame.disabled = max(len(self._motion) - 1, 1), len(self._motion) == 1

    def _redraw(self, _: Any = None) -> None:
        self._stale = True

    def _restart(self, _: Any = None) -> None:
        self._seconds, self._stale, self._playing.value = 0.0, True, True
        self._shown = self._frame.value = 0
        self._retarget()

    def _offer_upload(self, client: Any) -> None:
        """Each page has a button of its own: viser replays a shared one's progress to every page that loads later."""
        hint = "A BVH, FBX, GLB, AMASS npz or DeepMimic file, or an ASF file and then its AMC files"
        self._stage.on(client.gui.add_upload_button("Open a motion", hint=hint, order=1e6 + 0.5).on_upload, self._open)

    def _open(self, event: Any) -> None:
        name, content = event.target.value.name, event.target.value.content
        if Path(name).suffix.lower() == ".asf":
            self._skeleton = name, content
            event.client.add_notification(name, "Now open an AMC file of this skeleton.", auto_close_seconds=12)
            return
        self._motions[name] = read_upload(name, content, self._skeleton)
        self._clip.options, self._clip.value = tuple(self._motions), name
        self._restart()

    def _ask_for_download(self, event: Any) -> None:
        self._downloads[event.client] = _EXPORTS[self._format.value], not self._shaping.settled

    def _export(self, client: Any, name: str, waited: bool) -> None:
        if waited and self._shaping.refused:
            raise ValueError("Nothing was downloaded, because that body was refused.")
        shape = self._shaping.shape
        with TemporaryDirectory() as folder:
            path = Path(folder, name)
            if path.stem == "shape":
                np.save(path, shape)
            elif path.stem == "animation":
                skin = self._model.template(shape)
                write_animation(skin, skin.retarget(self._motions[self._clip.value]), path)
            elif path.stem == "template":
                write_mesh(self._model.template(shape).posed(self._motion.poses[self._shown]), path)
            else:
                surface = self._model.mesh(shape, self._motion.poses[self._shown])
                write_mesh(surface, path)
            client.send_file_download(name, path.read_bytes(), save_immediately=True)
