"""Draw docs/images/avatar.png: sampled bodies in sampled poses, with a face and a hand close up."""

from pathlib import Path

import numpy as np
from PIL import Image

import avatar
from avatar.runtime.picture import picture
from avatar.skeleton import JOINT_INDEX

HEIGHT = 440

model = avatar.load()
views = [picture(model.mesh(model.sample_shape(seed), model.sample_pose(seed)), (20,), HEIGHT) for seed in range(4)]
shape, palms_forward = model.sample_shape(4), np.zeros((24, 3))
palms_forward[JOINT_INDEX["left_elbow"], 0] = palms_forward[JOINT_INDEX["left_wrist"], 0] = -np.pi / 4
surface, joints = model.mesh(shape, palms_forward, spacing=0.003), model.joints(shape, palms_forward)
for centre, yaw in ((joints[JOINT_INDEX["head"]] + [0, 0.02, 0], 25), (joints[JOINT_INDEX["left_hand"]], 0)):
    views.append(picture(surface, (yaw,), HEIGHT, centre + np.outer([-1, 1], [0.11, 0.15, 0.15])))
path = Path(__file__).parents[1] / "docs/images/avatar.png"
path.parent.mkdir(exist_ok=True)
Image.fromarray(np.hstack(views)).quantize(64).save(path, optimize=True)
