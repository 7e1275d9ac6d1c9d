"""A picture of a fit: the body, under the scan's points coloured by their distance from it."""

import numpy as np
import trimesh
from PIL import Image, ImageDraw

from avatar.fitting.inputs.scans import ScanLike, read_scan
from avatar.fitting.result import Fit
from avatar.fitting.solver.verdict import ON_BODY
from avatar.runtime.model import Avatar
from avatar.runtime.picture import picture
from avatar.skeleton import axis_angle_to_matrix

#: Each colour is for the points up to so many metres from the surface.
_COLOURS = {0.005: (30, 100, 200), 0.015: (235, 170, 0), ON_BODY: (210, 40, 40), np.inf: (130, 130, 130)}
_DOTS = 4000
_MARGIN = 0.15
_CAPTION = 44


def overlay(model: Avatar, fit: Fit, scan: ScanLike) -> Image.Image:
    """The body from its front, left and back, with the points of `scan` around it."""
    if not fit.success:
        raise ValueError(f"a failed fit has no body to draw: {fit.reason}")
    surface = model.mesh(fit.shape, fit.pose, spacing=0.007)
    points = fit.from_scan(read_scan(scan).points) - fit.translation
    points = points[(np.abs(points - surface.bounds.mean(axis=0)) < surface.extents / 2 + _MARGIN).all(axis=1)][:_DOTS]
    bands = np.searchsorted(list(_COLOURS), np.abs(model.sdf(points, fit.shape, fit.pose)))
    dots = trimesh.PointCloud(points, np.array(list(_COLOURS.values()), np.uint8)[bands]) if len(points) else None
    left = axis_angle_to_matrix(fit.pose[0])[:, 0]
    heading = np.degrees(np.arctan2(-left[2], left[0]))
    views = picture(surface, (heading, heading + 90, heading + 180), dots=dots)

    image = Image.new("RGB", (max(views.width, 760), views.height + _CAPTION), "white")
    image.paste(views, ((image.width - views.width) // 2, 0))
    draw, x, y = ImageDraw.Draw(image), 20.0, views.height + 10
    entries = [(f"within {1000 * far:g} mm" if far < np.inf else "not body", tint) for far, tint in _COLOURS.items()]
    for text, colour in [(f"mean {1000 * fit.residual:.1f} mm", (0, 0, 0)), *entries]:
        draw.text((x, y), text, colour, font_size=18)
        x += draw.textlength(text, font_size=18) + 30
    return image
