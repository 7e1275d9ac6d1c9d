"""A contact sheet of stick figures, to see at a glance whether clips were read correctly."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from avatar.motion.clip import Motion
from avatar.motion.inference.placement import sole_points
from avatar.skeleton import JOINT_INDEX, JOINT_NAMES, PARENTS, rotate

_COLOURS = {"left": "#d1342f", "right": "#2266cc"}
_CELL_METRES = (1.3, 2.3)
_FIGURES = 4


def contact_sheet(motions: Sequence[tuple[str, Motion]], columns: int = 5, pixels_per_metre: int = 70) -> Image.Image:
    """Four frames of each clip under its title, seen from the front right, with the left limbs red and a 1.7 m mark."""
    scale = 2 * pixels_per_metre  # Drawn large and then reduced, for smooth lines.
    width, height = round(_CELL_METRES[0] * _FIGURES * scale), round(_CELL_METRES[1] * scale)
    columns = min(columns, len(motions))
    sheet = Image.new("RGB", (columns * width // 2, -(-len(motions) // columns) * height // 2), "white")
    for number, (title, motion) in enumerate(motions):
        cell = Image.new("RGB", (width, height), "white")
        _draw_clip(ImageDraw.Draw(cell), title, motion, scale, height - 0.1 * scale)
        sheet.paste(cell.reduce(2), (number % columns * width // 2, number // columns * height // 2))
    return sheet


def _draw_clip(draw: ImageDraw.ImageDraw, title: str, motion: Motion, scale: float, floor: float) -> None:
    positions, rotations = motion.kinematics(np.linspace(0, len(motion) - 1, _FIGURES).round().astype(int))
    soles = sole_points(motion.rest_joints, positions, rotations)
    head = JOINT_INDEX["head"]
    skull, nose = (positions[:, head] + rotate(rotations[:, head], (0, 0.07, z)) for z in (0.02, 0.16))
    draw.text((8, 0), title, fill="black", font_size=0.16 * scale)
    draw.line([0, floor, _FIGURES * _CELL_METRES[0] * scale - 20, floor], fill="#999999", width=2)
    draw.line([4, floor, 4, floor - 1.7 * scale], fill="#999999", width=2)
    for frame, joints in enumerate(positions):
        left = joints[JOINT_INDEX["left_hip"]] - joints[JOINT_INDEX["right_hip"]]
        heading = np.arctan2(left[2], left[0]) + np.radians(55)
        across = np.array([np.cos(heading), 0, np.sin(heading)])
        view = np.array([across, [0, -1, 0]]).T * scale
        shift = ((frame + 0.5) * _CELL_METRES[0] * scale - joints.mean(axis=0) @ view[:, 0], floor)
        lines = [(JOINT_NAMES[joint], joints[[joint, parent]]) for joint, parent in enumerate(PARENTS) if joint]
        for side, sole in zip(_COLOURS, soles[frame], strict=True):
            lines.append((side, np.array([joints[JOINT_INDEX[f"{side}_ankle"]], *sole])))
        for name, points in [*lines, ("nose", np.array([skull[frame], nose[frame]]))]:
            colour = _COLOURS.get(name.partition("_")[0], "#333333")
            draw.line((points @ view + shift).ravel().tolist(), fill=colour, width=4)
        draw.circle((skull[frame] @ view + shift).tolist(), 0.09 * scale, outline="#333333", width=3)
