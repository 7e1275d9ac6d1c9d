"""How large a motion file may be. Anything beyond is refused before it is loaded."""

MAX_BYTES = 2 * 1024**3
MAX_FRAMES = 2_000_000
MAX_JOINTS = 2_000
MAX_DEPTH = 100
#: Of a glTF or FBX animation, whose few keys could stand for any number of frames: frames times joints, and the
#: seconds from one key to the next.
MAX_JOINT_FRAMES = 40_000_000
MAX_KEY_GAP = 300
#: Over all the channels of a glTF animation, which may share their data.
MAX_KEYS = 40_000_000
#: Characters in a line, and in a BVH hierarchy or an ASF file.
MAX_TEXT = 4_000_000
