"""Figures 2 and 4 of Christen, Schmid and Hilliges (2023), from the shipped policies."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.shape import SPLITS
from shapegym.evaluation.heat_map import draw_heat_map
from shapegym.evaluation.report import Report
from shapegym.playback.show import Framing, film_strip
from shapegym.playback.take import record

METHODS = ("baseline", "randomized", "shape-aware", "universal")
TASKS = ("getup", "location", "reach")
_BODIES = (*SPLITS["corners"][:2], *SPLITS["base"], *SPLITS["corners"][2:])
_FRAME, _CAPTION = (200, 260), 26  # pixels


def success_by_body(reports: Sequence[Report]) -> np.ndarray:
    """Each body's success, averaged over the tasks."""
    return np.mean([report.values("success") for report in reports], axis=0)


def success_maps(reports: Mapping[str, Sequence[Report]]) -> Figure:
    """Figure 2: a heat map for each method, given its report on each task."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    for axes, (method, own) in zip(figure.subplots(2, 2).flat, reports.items(), strict=True):
        success = success_by_body(own)
        draw_heat_map(axes, own[0].shapes, success)
        axes.set_title(f"{method}: mean {success.mean():.3f}, worst {success.min():.2f}")
    return figure


def reaching_postures(seed: int) -> Image.Image:
    """Figure 4: a row for each method, with five bodies as the same Reach episode ends."""
    width, height = _FRAME
    sheet = Image.new("RGB", (len(_BODIES) * (width + 2), len(METHODS) * (height + _CAPTION)), "white")
    for row, method in enumerate(METHODS):
        top = row * (height + _CAPTION)
        ImageDraw.Draw(sheet).text((4, top + 4), method, "black", font_size=16)
        for column, take in enumerate(record(f"reach/{method}", _BODIES, seed=seed)):
            framing = Framing(start=(len(take.qpos) - 1) / CONTROL_HZ, size=_FRAME, azimuth=130.0, columns=1)
            sheet.paste(film_strip([[take]], framing), (column * (width + 2), top + _CAPTION))
    return sheet
