"""Motion from BVH, FBX, glTF, ASF/AMC, AMASS and DeepMimic files, as one Motion type on the 24-joint skeleton."""

from avatar.motion.clip import Motion, Origin
from avatar.motion.formats import read_motion, write_motion

__all__ = ["Motion", "Origin", "read_motion", "write_motion"]
