"""Rewrite the tables of captured walking's and running's jerk on each body, which `shapegym evaluate` compares with.

Run it after a change to the bodies or to retargeting. It needs the clips: `avatar motions download`.
Name `walking` or `running` to rewrite only that one.
"""

import json
import sys

import avatar
from avatar.motion.library import clip_paths
from avatar.support.files import write_text
from shapegym.body.retarget import Retargeter
from shapegym.body.shape import ARM_SCALES, LEG_SCALES, BodyShape
from shapegym.evaluation.captured import table_path, travelling_jerk

# Straight, and at 2.5 to 3.3 m/s on the base body.
RUNS = ("09_01", "09_02", "09_08", "09_11", "16_35", "16_36", "35_17", "35_18", "35_20", "35_22")
GAITS = {
    "walking": lambda clip: (clip.folder, clip.category) == ("skills", "walk"),
    "running": lambda clip: clip.name.partition(".")[0] in RUNS,
}

for gait in sys.argv[1:] or GAITS:
    clips = {clip: path for clip, path in clip_paths().items() if GAITS[gait](clip)}
    retargeters = [Retargeter(avatar.read_motion(path)) for path in clips.values()]
    rows = []
    for legs in LEG_SCALES:
        shapes = [BodyShape(legs, arms) for arms in ARM_SCALES]
        rows.append([round(travelling_jerk(shape, [onto(shape) for onto in retargeters]), 1) for shape in shapes])
        print(f"{gait}, legs {legs}: {rows[-1]} m/s^3")
    table = {"clips": [clip.name for clip in clips], "legs": LEG_SCALES, "arms": ARM_SCALES, f"{gait}_jerk": rows}
    write_text(table_path(gait), json.dumps(table) + "\n")
