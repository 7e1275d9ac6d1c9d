"""A measure over the grid of leg and arm scales, as a picture."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from shapegym.body.shape import BodyShape
from shapegym.evaluation.measures import MEASURES

_MOST_TICKS = 13


def draw_heat_map(axes: Axes, shapes: Sequence[BodyShape], values: Any, measure: str = "success") -> None:
    """Draw one value a shape, with legs across and arms up. Brighter is better.

    Avatars, and shapes that lie on no small grid, are drawn as dots. If any shape differs in more than its legs and
    arms, each gets a labelled bar instead.
    """
    title, digits, higher_is_better, limit = MEASURES[measure]
    values = np.asarray(values, dtype=float)
    top = np.nanmax([*values, 1.0 if higher_is_better else 2 * (limit or 1.0)])
    scale = Normalize(0.8 if measure == "posture" else 0.0, top, clip=True)
    colours = colormaps["viridis" if higher_is_better else "viridis_r"].with_extremes(bad="0.93")
    if any(shape.variations for shape in shapes):
        axes.barh(range(len(shapes)), values, color=colours(scale(values)))
        axes.set_yticks(range(len(shapes)), list(map(str, shapes)), fontsize=min(7, 160 / len(shapes)))
        axes.set(title=title, xlim=(0, top), ylim=(len(shapes) - 0.5, -0.5))
        return
    legs, column = np.unique([shape.legs for shape in shapes], return_inverse=True)
    arms, row = np.unique([shape.arms for shape in shapes], return_inverse=True)
    axes.set(xlabel="leg scale", ylabel="arm scale", title=title)
    if max(len(legs), len(arms)) > _MOST_TICKS or len(set(shapes)) < len(shapes) or any(s.name for s in shapes):
        axes.figure.colorbar(axes.scatter(legs[column], arms[row], c=values, cmap=colours, norm=scale), ax=axes)
        return
    grid = np.full((len(arms), len(legs)), np.nan)
    grid[row, column] = values
    axes.imshow(grid, cmap=colours, norm=scale, origin="lower", aspect="auto")
    axes.set_xticks(range(len(legs)), [f"{each:g}" for each in legs])
    axes.set_yticks(range(len(arms)), [f"{each:g}" for each in arms])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for x, y, value in zip(column, row, values, strict=True):
        if np.isfinite(value):
            ink = "black" if colours(scale(value))[1] > 0.6 else "white"
            shown = f"{value:.{2 if measure == 'success' else digits}f}"
            axes.text(x, y, shown, ha="center", va="center", color=ink, fontsize=9)


def heat_maps(title: str, shapes: Sequence[BodyShape], measures: Mapping[str, Any]) -> Figure:
    """A heat map for each of `measures`, which has one value a shape."""
    across = min(3, len(measures))
    down = ceil(len(measures) / across)
    figure = Figure(figsize=(4.6 * across, 3.2 * down + 0.8), layout="constrained")
    figure.suptitle(title, fontsize=10, parse_math=False)
    for place, measure in enumerate(measures, start=1):
        axes = figure.add_subplot(down, across, place)
        draw_heat_map(axes, shapes, measures[measure], measure)
        _, _, higher_is_better, limit = MEASURES[measure]
        if limit:
            axes.set_title(
                f"{axes.get_title()} (natural: at {'least' if higher_is_better else 'most'} {limit:g})", wrap=True
            )
    return figure
