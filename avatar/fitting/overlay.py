"""A picture of a fit: the body under the scan's points, coloured by their distance from it. Or of a refused scan."""

import textwrap

import numpy as np
import trimesh
from PIL import Image, ImageDraw

from avatar.fitting.inputs.scans import Scan, ScanLike, read_scan
from avatar.fitting.result import Fit
from avatar.fitting.solver.verdict import ON_BODY
from avatar.runtime.model import Avatar
from avatar.runtime.picture import picture
from avatar.skeleton import axis_angle_to_matrix

_COLOURS = np.array([(30, 100, 200), (235, 170, 0), (210, 40, 40), (130, 130, 130)], np.uint8)
#: Each colour is for the points up to so many metres from the skin: without clothes, and with them.
_BANDS = np.array([[0.005, 0.015, ON_BODY], [0.015, 0.03, ON_BODY]])
_DOTS = 4000
_MARGIN = 0.15
_PANEL = 420  # pixels
_LINE, _WIDTH = 26, 760


def overlay(model: Avatar, fit: Fit, scan: ScanLike) -> Image.Image:
    """The body from its front, left and back, with the points of `scan` around it. For a failed fit, only those."""
    if not fit.success:
        return _captioned(_scan_views(read_scan(scan)), [f"Refused: {fit.reason}"], [])
    surface = model.mesh(fit.shape, fit.pose, spacing=0.007)
    points = fit.from_scan(read_scan(scan).points) - fit.translation
    points = points[(np.abs(points - surface.bounds.mean(axis=0)) < surface.extents / 2 + _MARGIN).all(axis=1)][:_DOTS]
    bands = _BANDS[int(fit.clothed)]
    colours = _COLOURS[np.searchsorted(bands, np.abs(model.sdf(points, fit.shape, fit.pose)))]
    dots = trimesh.PointCloud(points, colours) if len(points) else None
    left = axis_angle_to_matrix(fit.pose[0])[:, 0]
    heading = np.degrees(np.arctan2(-left[2], left[0]))
    views = picture(surface, (heading, heading + 90, heading + 180), dots=dots)
    return _captioned(views, fit.summary(), [*(f"within {1000 * far:g} mm" for far in bands), "not body"])


def _scan_views(scan: Scan) -> Image.Image:
    """The points along each of the scan's axes, or of its camera's, with nearer ones darker."""
    points = scan.points - np.median(scan.points, axis=0) if len(scan.points) else np.zeros((1, 3))
    if scan.camera is not None:
        forwards, up = scan.camera.projection[2, :3], scan.camera.up
        points = points @ np.column_stack([np.cross(forwards, up), up, -forwards])
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    points = (points - (low + high) / 2) / (1.1 * (high - low).max() or 1) + 0.5
    points, panels = points[((points >= 0) & (points < 1)).all(axis=1)], []
    for x, y, near in (points.T, (1 - points[:, 2], points[:, 1], points[:, 0]), points.T[[0, 2, 1]]):
        panel = np.full((_PANEL + 1, _PANEL + 1), 255, np.uint8)
        rows, columns = (_PANEL * np.array([1 - y, x])).astype(int).clip(0, _PANEL - 1)
        shades = (210 * (1 - near.argsort().argsort() / max(1, len(near)))).astype(np.uint8)
        for down, across in np.ndindex(2, 2):
            np.minimum.at(panel, (rows + down, columns + across), shades)
        panels.append(panel)
    return Image.fromarray(np.hstack(panels))


def _captioned(views: Image.Image, sentences: list[str], legend: list[str]) -> Image.Image:
    width = max(views.width, _WIDTH)
    lines = [line for sentence in sentences for line in textwrap.wrap(sentence, width // 10)]
    image = Image.new("RGB", (width, views.height + _LINE * (len(lines) + 1 + bool(legend))), "white")
    image.paste(views, ((width - views.width) // 2, 0))
    draw, x, y = ImageDraw.Draw(image), 20.0, views.height + _LINE // 2
    for text, colour in zip(legend, _COLOURS.tolist(), strict=False):
        draw.text((x, y), text, tuple(colour), font_size=18)
        x += draw.textlength(text, font_size=18) + 30
    for row, line in enumerate(lines, bool(legend)):
        draw.text((20, y + _LINE * row), line, "black", font_size=18)
    return image
