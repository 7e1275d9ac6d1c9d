"""Where on the body each named keypoint and marker lies."""

from dataclasses import dataclass, replace

from avatar.skeleton import JOINT_NAMES


@dataclass(frozen=True)
class Landmark:
    """A point that the skeleton carries."""

    joint: str
    offset: tuple[float, ...] = (0.0, 0.0, 0.0)  # metres from the joint, on the average body in the T-pose
    spread: float = 0.0  # the standard deviation of that offset between people, detectors and sessions
    share: float = 1.0  # how much of it turns with the joint. The rest stays with the bone above.
    marker: bool = False  # it is stuck on the skin, so it shows the build

    def mirrored(self) -> "Landmark":
        x, y, z = self.offset
        return replace(self, joint=other_side(self.joint), offset=(-x, y, z))


def other_side(name: str) -> str:
    return name.replace("left", "right") if "left" in name else name.replace("right", "left")


def _at(joint: str, millimetres: tuple[int, int, int], spread: int, share: float = 1, marker: bool = False) -> Landmark:
    return Landmark(joint, tuple(value / 1000 for value in millimetres), spread / 1000, share, marker)


JOINTS = {name: Landmark(name) for name in JOINT_NAMES}
#: SMPL's joints are near ours in the limbs and far from them in the trunk, in directions that a sequence solves for.
SMPL_JOINTS = {
    name: Landmark(name, spread=0.015 if name.endswith(("knee", "ankle", "elbow", "wrist", "shoulder")) else 0.04)
    for name in JOINT_NAMES
}

#: People who label pictures put a joint a centimetre or three from its centre of rotation, and detectors learn that.
#: The places of COCO's keypoints are those that Anny's regressor gives, averaged over bodies.
KEYPOINTS = {
    "nose": _at("head", (0, 12, 113), 10),
    "head_top": _at("head", (0, 145, 0), 20),
    "head": _at("head", (0, 90, 0), 50),  # by this name alone, anywhere from its middle to its top
    "neck_base": _at("neck", (0, -15, 10), 25, 0),
    "mid_shoulder": _at("neck", (0, -68, 5), 20, 0),
    "neck": _at("neck", (0, -40, 5), 40, 0),
    "mid_hip": _at("pelvis", (0, -34, 10), 15),
    "left_eye": _at("head", (34, 42, 88), 10),
    "left_eye_inner": _at("head", (19, 42, 91), 20),
    "left_eye_outer": _at("head", (47, 42, 82), 20),
    "left_ear": _at("head", (75, 25, 9), 10),
    "left_mouth": _at("head", (25, -22, 100), 20),
    "left_shoulder": _at("left_shoulder", (-21, 26, -5), 10, 0.25),
    "left_elbow": _at("left_elbow", (-15, -1, 6), 6, 0),
    "left_wrist": _at("left_wrist", (-3, 0, 2), 6, 0),
    "left_pinky": _at("left_wrist", (80, 0, -30), 25),
    "left_index": _at("left_wrist", (90, 0, 25), 25),
    "left_thumb": _at("left_wrist", (45, -20, 35), 25),
    "left_hip": _at("left_hip", (-11, -15, 20), 12),
    "left_knee": _at("left_knee", (5, -19, -5), 10),
    "left_ankle": _at("left_ankle", (1, 19, 3), 6, 0),
    "left_heel": _at("left_ankle", (2, -41, -35), 12),
    "left_big_toe": _at("left_foot", (-32, -8, 55), 12, 0.5),
    "left_small_toe": _at("left_foot", (28, -11, 18), 12, 0.5),
    "left_foot_index": _at("left_foot", (-10, -8, 40), 20, 0.5),
}
KEYPOINTS |= {other_side(name): each.mirrored() for name, each in KEYPOINTS.items() if name.startswith("left")}

#: Plug-in Gait's markers on the left, and those of its forerunner that CMU used. Those on wands are far from certain.
_LEFT_MARKERS = {
    "FHD": _at("head", (58, 85, 70), 20, marker=True),
    "BHD": _at("head", (55, 85, -60), 20, marker=True),
    "BAK": _at("spine3", (80, 30, -60), 40, marker=True),
    "SHO": _at("left_shoulder", (-5, 55, -5), 15, 0, marker=True),
    "UPA": _at("left_elbow", (-120, 50, 0), 60, 0),
    "ELB": _at("left_elbow", (0, 42, -10), 12, 0, marker=True),
    "FRM": _at("left_wrist", (-110, 35, 0), 60, 0),
    "WRA": _at("left_wrist", (-5, 15, 45), 20),
    "WRB": _at("left_wrist", (-5, 15, -45), 20),
    "FIN": _at("left_wrist", (85, 25, 10), 15, marker=True),
    "ASI": _at("pelvis", (120, 65, 85), 20, marker=True),
    "PSI": _at("pelvis", (45, 90, -95), 20, marker=True),
    "FWT": _at("pelvis", (120, 65, 85), 35, marker=True),
    "BWT": _at("pelvis", (55, 100, -90), 35, marker=True),
    "THI": _at("left_knee", (70, 170, 0), 60, 0),
    "KNE": _at("left_knee", (55, 0, -5), 12, 0, marker=True),
    "KNM": _at("left_knee", (-55, 0, -5), 12, 0, marker=True),
    "TIB": _at("left_ankle", (60, 200, 0), 60, 0),
    "ANK": _at("left_ankle", (42, 0, -8), 10, 0, marker=True),
    "MED": _at("left_ankle", (-40, 8, 5), 10, 0, marker=True),
    "HEE": _at("left_ankle", (0, -35, -60), 12, marker=True),
    "TOE": _at("left_foot", (-8, 25, -15), 15, 0, marker=True),
    "MT5": _at("left_foot", (40, 8, -40), 15, 0, marker=True),
}
_LEFT_MARKERS |= {other: _LEFT_MARKERS[name] for other, name in (("BAC", "BAK"), ("FRA", "FRM"), ("SHN", "TIB"))}
MARKERS = {
    "C7": _at("neck", (0, -5, -60), 20, 0, marker=True),
    "CLAV": _at("neck", (0, -75, 65), 20, 0, marker=True),
    "T10": _at("spine2", (0, 50, -60), 40, marker=True),
    "STRN": _at("spine2", (0, 55, 170), 30, marker=True),
    "SACR": _at("pelvis", (0, 85, -100), 20, marker=True),
    **{f"L{name}": each for name, each in _LEFT_MARKERS.items()},
    **{f"R{name}": each.mirrored() for name, each in _LEFT_MARKERS.items()},
}

#: Under the heel and the ball of each foot, which are what stands on the floor.
SOLES = (
    *(heel := _at("left_ankle", (0, -75, -30), 0), heel.mirrored()),
    *(ball := _at("left_foot", (-5, -23, -10), 0, 0), ball.mirrored()),
)
