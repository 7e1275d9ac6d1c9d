"""Generated reaching. Captured clips hold few reaches, and hardly any that are low, sideways or held still."""

import mujoco
import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, JOINT_NAMES, LEFT_FOOT, RIGHT_FOOT, SIDES, STANDING_POSE
from shapegym.body.model import Body
from shapegym.body.solids import ANKLE_HEIGHT

_FEET = [1 + LEFT_FOOT, 1 + RIGHT_FOOT]
_ANKLES = [JOINT_NAMES.index(f"{side}_ankle_flex") for side in SIDES]
_BALANCE_POINT = 0.035  # ahead of the ankles, on the base body
_TRIES = 30


def reaching(body: Body, seconds: float, random: np.random.Generator) -> np.ndarray:
    """`qpos` of `body` moving between balanced postures and holding each, with both feet planted."""
    data = mujoco.MjData(body.model)
    stance = random.uniform(0.0, 6.0)
    pose = _posture(body, data, stance, random)
    angles = [pose]
    while len(angles) < seconds * CONTROL_HZ:
        goal = _posture(body, data, stance, random)
        duration = (0.5 + 0.45 * np.abs(goal - pose).max()) * random.uniform(0.8, 1.3)
        phase = np.linspace(0, 1, round(duration * CONTROL_HZ))[:, None]
        angles.extend(pose + (goal - pose) * phase**3 * (10 - 15 * phase + 6 * phase**2))  # least jerk
        angles.extend([goal] * round(random.uniform(0.2, 1.2) * CONTROL_HZ))
        pose = goal
    return np.array([_stand_on_feet(body, data, frame).copy() for frame in angles])


def _stand_on_feet(body: Body, data: mujoco.MjData, angles: np.ndarray) -> np.ndarray:
    """Put the pelvis where the soles are flat and the ankles straddle the origin. Returns `data.qpos`."""
    data.qpos[:] = (0, 0, 0, 1, 0, 0, 0, *angles)
    mujoco.mj_kinematics(body.model, data)
    toes = data.xmat[_FEET[0]].reshape(3, 3)[:, 0]
    pitch = np.arctan2(toes[2], toes[0])
    data.qpos[3:7] = np.cos(pitch / 2), 0, np.sin(pitch / 2), 0
    mujoco.mj_kinematics(body.model, data)
    data.qpos[:3] = (0, 0, ANKLE_HEIGHT * body.shape.legs) - data.xpos[_FEET].mean(axis=0)
    return data.qpos


def _posture(body: Body, data: mujoco.MjData, stance: float, random: np.random.Generator) -> np.ndarray:
    for _ in range(_TRIES):
        angles = _draw(stance, random)
        for _ in range(4):  # lean from the ankles until the centre of mass is over the feet
            _stand_on_feet(body, data, angles)
            mujoco.mj_fwdPosition(body.model, data)
            ahead, _, height = data.subtree_com[1]
            angles[_ANKLES] -= (ahead - _BALANCE_POINT * body.shape.legs) / height
        links = body.model.geom_bodyid[data.contact.geom]
        clashes = ~((links[:, 0] == 0) & np.isin(links[:, 1], _FEET))
        if not clashes.any() and -0.3 < angles[_ANKLES[0]] < 0.66:
            return angles
    return STANDING_POSE


def _draw(stance: float, random: np.random.Generator) -> np.ndarray:
    uniform = random.uniform
    kind = random.choice(("rest", "upright", "low"), p=(0.2, 0.35, 0.45))
    degrees = dict(zip(JOINT_NAMES, np.degrees(STANDING_POSE), strict=True))
    knee, stoop = (uniform(10, 125), uniform(5, 75)) if kind == "low" else (uniform(5, 14), uniform(-4, 6))
    for side in SIDES:
        degrees |= {f"{side}_knee": knee, f"{side}_hip_flex": min(0.6 * knee + 0.8 * stoop, 128)}
        degrees |= {f"{side}_ankle_flex": 0.3 * knee, f"{side}_hip_abduct": stance, f"{side}_ankle_roll": -stance}
        # An idle arm hangs down, whichever way the trunk leans.
        degrees[f"{side}_shoulder_flex"] = uniform(0.3, 0.9) * stoop + uniform(-8, 8)
        degrees[f"{side}_shoulder_abduct"] = uniform(5, 18)
    if kind != "rest":
        side = random.choice(SIDES)
        degrees |= {"abdomen_flex": 0.5 * stoop + uniform(-8, 14), "neck_flex": uniform(-15, 10) - 0.2 * stoop}
        degrees |= {"abdomen_bend": uniform(-14, 14), "abdomen_twist": uniform(-25, 25)}
        degrees |= {f"{side}_shoulder_flex": uniform(0, 165), f"{side}_shoulder_abduct": uniform(-35, 55)}
        degrees |= {f"{side}_shoulder_twist": uniform(-40, 10), f"{side}_elbow": 5 + 95 * uniform() ** 2}
    return np.radians(list(degrees.values()))
