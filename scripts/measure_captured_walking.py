"""Rewrite the table of captured walking's jerk on each body, which `shapegym evaluate` compares policies with.

Run it after a change to the bodies or to retargeting. It needs the clips: `avatar motions download`.
"""

import json

import avatar
from avatar.motion.library import clip_paths
from avatar.support.files import write_text
from shapegym.body.retarget import Retargeter
from shapegym.body.shape import ARM_SCALES, LEG_SCALES, BodyShape
from shapegym.evaluation.captured import TABLE, walking_jerk

walks = {clip: path for clip, path in clip_paths("skills").items() if clip.category == "walk"}
retargeters = [Retargeter(avatar.read_motion(path)) for path in walks.values()]
rows = []
for legs in LEG_SCALES:
    shapes = [BodyShape(legs, arms) for arms in ARM_SCALES]
    rows.append([round(walking_jerk(shape, [onto(shape) for onto in retargeters]), 1) for shape in shapes])
    print(f"legs {legs}: {rows[-1]} m/s^3")
table = {"clips": [clip.name for clip in walks], "legs": LEG_SCALES, "arms": ARM_SCALES, "walking_jerk": rows}
write_text(TABLE, json.dumps(table) + "\n")
