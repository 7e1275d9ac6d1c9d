"""Close-ups of the template's shoulders, hips and knees, in six poses on three builds, as three pictures."""

from pathlib import Path

import numpy as np
import tyro
from PIL import Image

import avatar
from avatar.runtime.picture import picture
from avatar.skeleton import JOINT_INDEX, NUM_JOINTS, mirror_pose

BUILDS = ({"height": 1.6, "weight": 47}, {"height": 1.85, "weight": 90, "chest": 1.12}, {"height": 1.68, "weight": 115})
#: Rotations of the left side, which the right mirrors.
POSES = {
    "standing": {"shoulder": (0, 0, -1.35)},
    "astride, arms level": {"hip": (0, 0, 0.6)},
    "squatting, arms overhead": {"shoulder": (0, -0.2, 1.35), "hip": (-1.8, 0.2, 0.2), "knee": (2.2, 0, 0)},
    "sitting, arms ahead": {"shoulder": (0, -1.4, 0), "hip": (-1.5, 0, 0.1), "knee": (1.5, 0, 0)},
    "striding, arms behind": {"shoulder": (0.6, 0.5, -1.2), "hip": (0.4, 0, 0), "knee": (0.9, 0, 0)},
    "reaching up in front": {"shoulder": (-1.2, -1.3, 1.0), "hip": (-0.8, 0, 0), "knee": (0.4, 0, 0)},
}
VIEWS = {"shoulder": 15, "hip": 115, "knee": 65}  # degrees to the left of the front
SIDE, PIXELS = 0.5, 250


def main(folder: Path = Path("joints"), /) -> None:
    model = avatar.load()
    templates = [model.template(model.shape_from_measurements(**build)) for build in BUILDS]
    folder.mkdir(parents=True, exist_ok=True)
    for joint, yaw in VIEWS.items():
        sheet = Image.new("RGB", (PIXELS * len(POSES), PIXELS * len(BUILDS)), "white")
        for column, turns in enumerate(POSES.values()):
            pose = np.zeros((NUM_JOINTS, 3))
            pose[[JOINT_INDEX[f"left_{name}"] for name in turns]] = list(turns.values())
            pose += mirror_pose(pose)
            for row, template in enumerate(templates):
                centre = avatar.skeleton.forward_kinematics(template.joints, pose)[0][JOINT_INDEX[f"left_{joint}"]]
                view = picture(template.posed(pose), (yaw,), PIXELS, centre + np.array([[-SIDE / 2], [SIDE / 2]]))
                sheet.paste(view.crop((0, 0, min(view.width, PIXELS - 2), PIXELS - 2)), (column * PIXELS, row * PIXELS))
        sheet.save(folder / f"{joint}.png")
        print(f"wrote {folder / joint}.png")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
