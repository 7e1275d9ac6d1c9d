"""The depth camera behind a scan: from its intrinsics, from its grid of points, or from how the points lie."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from avatar.skeleton import unit

#: Right, down and forwards in the frames that cameras give points in: OpenCV's, OpenGL's and ROS's.
_CONVENTIONS = np.array([np.eye(3), np.diag([1.0, -1, -1]), [[0, -1, 0], [0, 0, -1], [1, 0, 0]]])
_WIDEST = 2.2  # the tangent of half the widest field of view
_BORDER = 0.1  # of an image, within which rows and columns with no returns are outside the sensor's own frame


@dataclass(frozen=True, eq=False)
class DepthCamera:
    """A pinhole camera in a scan's frame and unit."""

    projection: np.ndarray  #: (3, 4) from a point to its column and row times its depth, and its depth.
    frame: np.ndarray  #: (2, 2) the first column and row that it records, and the last.
    guessed: bool = False  #: The scan had no pixels, so `frame` merely bounds its points, and up may be down.

    @property
    def position(self) -> np.ndarray:
        return -np.linalg.solve(self.projection[:, :3], self.projection[:, 3])

    @property
    def up(self) -> np.ndarray:
        """(3,) towards the top of the image."""
        return -unit(np.linalg.inv(self.projection[:, :3])[:, 1])

    @property
    def edges(self) -> np.ndarray:
        """(4, 4) the planes that bound the view, each a unit normal that points inwards and an offset."""
        planes = (self.projection[:2] - self.frame[..., None] * self.projection[2]) * [[[1]], [[-1]]]
        return planes.reshape(4, 4) / np.linalg.norm(planes[..., :3], axis=2).reshape(4, 1)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns and rows (N, 2) and the depths (N,) of `points` (N, 3)."""
        image = points @ self.projection[:, :3].T + self.projection[:, 3]
        return image[:, :2] / image[:, 2:].clip(1e-9), image[:, 2]

    def scaled(self, factor: float) -> "DepthCamera":
        """The same camera for points that are multiplied by `factor`."""
        return replace(self, projection=self.projection * [1, 1, 1, factor])


def unproject(depth: np.ndarray, intrinsics: ArrayLike) -> tuple[np.ndarray, DepthCamera]:
    """The points (H, W, 3) of a `depth` image (H, W), with X right, Y down and Z forwards, and its camera.

    `intrinsics` are fx, fy, cx and cy, or the 3 x 3 matrix of them. A pixel with no return gives NaN.
    """
    values = np.asarray(intrinsics, float)
    values = values[[0, 1, 0, 1], [0, 1, 2, 2]] if values.shape == (3, 3) else values
    if values.shape != (4,) or not np.isfinite(values).all():
        raise ValueError("intrinsics must be four numbers, fx, fy, cx and cy, or the 3 x 3 matrix of them")
    (fx, fy, cx, cy), (rows, columns) = values, depth.shape
    if not (0 < cx < columns and 0 < cy < rows and columns / 10 < min(fx, fy) <= max(fx, fy) < 2 * min(fx, fy)):
        raise ValueError(
            f"fx, fy, cx, cy = {fx:g}, {fy:g}, {cx:g}, {cy:g} do not suit an image of {columns} x {rows} pixels"
        )
    returned = (depth > 0) & (depth < (np.iinfo(np.uint16).max if depth.dtype == np.uint16 else np.inf))
    z = np.where(returned, depth, np.float32(np.nan))
    points = np.stack([z * (np.arange(columns) - cx) / fx, z * (np.arange(rows)[:, None] - cy) / fy, z], axis=2)
    return points, DepthCamera(np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, 1, 0]]), _frame(returned))


def grid_camera(grid: np.ndarray) -> DepthCamera | None:
    """The camera whose pixels hold the points `grid` (H, W, 3), by the direct linear transform, if there is one."""
    returned = (np.abs(grid) < 1e15).all(axis=2) & grid.any(axis=2)
    if min(returned.shape) < 16 or len(found := np.argwhere(returned)) < 100:
        return None
    found = found[np.random.default_rng(0).integers(len(found), size=1000)]
    points, pixels = grid[tuple(found.T)].astype(float), found[:, ::-1] / max(returned.shape)
    centre, size = points.mean(axis=0), points.std(axis=0).max()
    if not size > 0:
        return None
    lifted = np.column_stack([(points - centre) / size, np.ones(len(points))])
    rows = np.concatenate([np.kron(np.eye(2)[axis], lifted) for axis in range(2)])
    rows = np.hstack([rows, -pixels.T.reshape(-1, 1) * np.tile(lifted, (2, 1))])
    projection = np.linalg.eigh(rows.T @ rows)[1][:, 0].reshape(3, 4)
    projection = np.column_stack([projection[:, :3], size * projection[:, 3] - projection[:, :3] @ centre])
    if np.linalg.cond(projection[:, :3]) > 50:  # parallel rays, or a flat scene, place no camera
        return None
    projection /= np.copysign(np.linalg.norm(projection[2, :3]), projection[2] @ [*centre, 1])
    projection[:2] *= max(returned.shape)
    camera = DepthCamera(projection, _frame(returned))
    errors = np.linalg.norm(camera.project(points)[0] - found[:, ::-1], axis=1)
    return camera if np.median(errors) < 0.02 * max(returned.shape) else None  # lenses distort by less


def origin_camera(points: np.ndarray) -> DepthCamera | None:
    """A camera at the origin, if `points` (N, 3), in random order, are a single layer from there."""
    for axes in _CONVENTIONS:
        few = points[:4000] @ axes.T
        ahead = np.abs(few[:, :2]).max(axis=1) < _WIDEST * few[:, 2]
        if ahead.mean() > 0.98:  # the rest are strays, or the zeros that stand for no return
            few = few[ahead]
            pixels = few[:, :2] / few[:, 2:]
            gaps, nearest = (values[:, 1] for values in KDTree(pixels).query(pixels[:1000], 2))
            steps = np.abs(np.log(few[nearest, 2] / few[:1000, 2]))
            if np.mean(steps > 0.012 + 3 * gaps) < 0.12:
                camera = DepthCamera(np.column_stack([axes, np.zeros(3)]), np.zeros((2, 2)), guessed=True)
                return replace(
                    camera, frame=np.quantile(camera.project(points[points @ axes[2] > 0])[0], [0.0005, 0.9995], axis=0)
                )
    return None


def _frame(returned: np.ndarray) -> np.ndarray:
    """Depth that is registered to a colour image leaves a blank and slightly crooked border."""
    frame = np.array([[0, 0], returned.shape[::-1]]) - 0.5
    for axis in range(2):
        counts = returned.sum(axis=axis)
        for side, inwards in enumerate((counts, counts[::-1])):
            border = inwards[: max(1, int(_BORDER * len(counts)))]
            frame[side, axis] += (1 - 2 * side) * np.argmax(border > 0.7 * border[border.argmax() :].min())
    return frame
