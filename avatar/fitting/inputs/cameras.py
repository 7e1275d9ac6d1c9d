"""Pinhole cameras with OpenCV's conventions, and the calibration files that hold them."""

import json
import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from avatar.runtime.inputs import checked
from avatar.skeleton import axis_angle_to_matrix
from avatar.support.files import reading

MAX_CAMERAS = 64
_MAX_BYTES = 10_000_000
_PHONE = 0.85  # a phone's focal length, over the longer side of its video
_SUBPIXELS = 64  # in a pixel, in Qualisys's files


@dataclass(frozen=True, eq=False, init=False)
class Camera:
    """X is right, Y down and Z forwards. A point p of the world is at `rotation @ p + translation` in that frame.

    intrinsics: (fx, fy, cx, cy) in pixels, or the (3, 3) matrix of them.
    rotation: a (3, 3) matrix or a (3,) rotation vector. By default the world's frame is the camera's own.
    distortion: OpenCV's k1, k2, p1, p2, and then any of k3, k4, k5 and k6.
    """

    matrix: np.ndarray  #: (3, 3)
    extrinsics: np.ndarray  #: (3, 4) the rotation and then the translation.
    distortion: np.ndarray  #: (8,)

    def __init__(
        self,
        intrinsics: ArrayLike,
        rotation: ArrayLike | None = None,
        translation: ArrayLike | None = None,
        distortion: ArrayLike = (),
    ) -> None:
        if np.ndim(intrinsics) == 1:
            fx, fy, cx, cy = checked("intrinsics", intrinsics, 4)
            intrinsics = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
        matrix = checked("intrinsics", intrinsics, 3, 3).astype(float)
        if (np.diag(matrix) < 1).any() or np.tril(matrix, -1).any() or matrix[2, 2] != 1:
            raise ValueError(f"intrinsics must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels: {matrix.tolist()}")
        turn = np.squeeze(np.zeros(3) if rotation is None else rotation)
        turn = axis_angle_to_matrix(checked("rotation", turn, 3)) if turn.ndim == 1 else checked("rotation", turn, 3, 3)
        if not np.allclose(turn @ turn.T, np.eye(3), atol=5e-3) or np.linalg.det(turn) < 0:
            raise ValueError(f"rotation must be a rotation matrix or vector, not {turn.tolist()}")
        shift = checked("translation", None if translation is None else np.ravel(translation), 3)
        terms = np.trim_zeros(checked("distortion", np.ravel(distortion), "N"), "b")
        if len(terms) > 8:
            raise ValueError(f"distortion has at most the 8 terms of OpenCV's rational model, not {len(terms)}")
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "extrinsics", np.column_stack([turn, shift]).astype(float))
        object.__setattr__(self, "distortion", np.pad(terms, (0, 8 - len(terms))).astype(float))

    @staticmethod
    def guess(width: float, height: float) -> "Camera":
        """A phone's usual camera, for a picture of this size whose lens is not known."""
        return Camera((_PHONE * max(width, height), _PHONE * max(width, height), width / 2, height / 2))

    def project(self, points: ArrayLike) -> np.ndarray:
        """(..., 2) the pixels at which the world's `points` (..., 3) appear."""
        local = np.asarray(points) @ self.extrinsics[:, :3].T + self.extrinsics[:, 3]
        rays = local[..., :2] / local[..., 2:]
        radial, tangential = self._lens(rays)
        return (radial * rays + tangential) @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 2) x / z and y / z of what appears at `pixels` (..., 2), or NaN where the lens's model has no ray."""
        rays = seen = (pixels - self.matrix[:2, 2]) @ np.linalg.inv(self.matrix[:2, :2]).T
        with np.errstate(all="ignore"):
            for _ in range(20 * bool(self.distortion.any())):
                radial, tangential = self._lens(rays)
                rays = (seen - tangential) / radial
            radial, tangential = self._lens(rays)
            return np.where(np.abs(radial * rays + tangential - seen) < 1e-3, rays, np.nan)

    def _lens(self, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion
        r2 = np.vecdot(rays, rays)[..., None]
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        return radial, 2 * (rays @ [p2, p1])[..., None] * rays + r2 * [p2, p1]


CamerasLike = Camera | Sequence[Camera] | str | os.PathLike[str]


def as_cameras(cameras: CamerasLike) -> list[Camera]:
    if isinstance(cameras, str | os.PathLike):
        return read_cameras(cameras)
    views: list[Any] = list(cameras) if isinstance(cameras, Sequence) else [cameras]
    if not 0 < len(views) <= MAX_CAMERAS or not all(isinstance(view, Camera) for view in views):
        raise ValueError(f"cameras must be an avatar.Camera, a list of 1 to {MAX_CAMERAS}, or a calibration file")
    places = np.array([-view.extrinsics[:, 3] @ view.extrinsics[:, :3] for view in views])
    if len(views) > 1 and not np.ptp(places, axis=0).any():
        raise ValueError("the cameras are all in one place; give each its rotation and translation")
    return views


def read_cameras(path: str | os.PathLike[str]) -> list[Camera]:
    """The cameras, in order, of a calibration file: Anipose's or Pose2Sim's TOML, the same as JSON, or Qualisys's."""
    path = Path(path)
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is over {_MAX_BYTES:,} bytes, which no calibration file is")
    with reading(path, "a calibration file (.toml, .json or .qca.txt)"):
        if path.suffix.lower() == ".toml":
            return as_cameras(_tables(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
        if path.suffix.lower() == ".json":
            return as_cameras(_tables(json.loads(path.read_bytes())))
        return as_cameras(_qualisys(ElementTree.fromstring(path.read_bytes())))


def _tables(content: Any) -> list[Camera]:
    if isinstance(content, dict):
        content = [content] if "matrix" in content else [each for name, each in content.items() if name != "metadata"]
    if not content or not isinstance(content, list):
        raise ValueError("it holds no cameras")
    cameras = []
    for number, table in enumerate(content, 1):
        needed = ["matrix", "rotation", "translation"] if len(content) > 1 else ["matrix"]
        if not isinstance(table, dict) or not set(needed) <= set(table):
            raise ValueError(f"camera {number} needs {', '.join(needed)}")
        if table.get("fisheye"):
            raise ValueError(f"camera {number} has a fisheye lens; undistort its keypoints first")
        pose = table.get("rotation"), table.get("translation")
        with reading(f"camera {number}", "valid"):
            cameras.append(Camera(table["matrix"], *pose, table.get("distortions", ())))
    return cameras


def _qualisys(root: ElementTree.Element) -> list[Camera]:
    """Its cameras look along -Z with Y up, and are placed in millimetres. Those that see only markers are left out."""
    elements = root.findall("cameras/camera")
    elements = [each for each in elements if "video" in each.get("model", "").lower()] or elements
    cameras = []
    for element in elements:
        parts = {part.tag: part for part in element}
        pose, lens, crop = (
            {name: float(value) for name, value in parts[tag].items()}
            for tag in ("transform", "intrinsic", "fov_video")
        )
        intrinsics = [lens[name + axis] / _SUBPIXELS for name in ("focalLength", "centerPoint") for axis in "UV"]
        turn = np.array([[pose[f"r{row}{column}"] for column in "123"] for row in "123"]) * [[1], [-1], [-1]]
        place = checked("its place", [pose[axis] / 1000 for axis in "xyz"], 3)
        terms = ("radialDistortion1", "radialDistortion2", "tangentalDistortion1", "tangentalDistortion2")
        distortion = [*(lens[name] for name in terms), lens.get("radialDistortion3", 0)]
        shift = -checked("its rotation", turn, 3, 3) @ place
        cameras.append(Camera(np.subtract(intrinsics, [0, 0, crop["left"], crop["top"]]), turn, shift, distortion))
    return cameras
