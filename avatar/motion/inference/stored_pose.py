"""Which of the poses that a glTF or FBX file stores is its rest pose."""

from collections.abc import Mapping, Sequence

import numpy as np

from avatar.motion.capture import Node
from avatar.motion.inference.anatomy import identify
from avatar.motion.inference.rest_pose import Samples, at_rest, limb_directions, standing_frame
from avatar.skeleton import rotate

_SAME_TURN = 0.03  # between the entries of two rotation matrices


def choose_rest(
    nodes: Sequence[Node],
    positions: np.ndarray,
    joint_map: Mapping[str, str] | None,
    *,
    saved: np.ndarray,
    bound: np.ndarray | None = None,
    zero: np.ndarray | None = None,
) -> np.ndarray:
    """One of the poses given, or if none is at rest then identities, which leave each bone its own axes.

    `positions` (N, n, 3) are the `nodes`' in some frames. A pose is the world rotations of those that are not tips,
    and last of the world. A skin was `bound` in a rest pose, but the nodes are often `saved` in some frame of the
    clip. In a rig from Maya or Mixamo, the pose in which all angles are `zero` is at rest.
    """
    joints = identify(nodes, positions, joint_map).nodes
    used = [node for node in joints.values() if nodes[node].name]

    def samples(pose: np.ndarray) -> Samples:
        places = np.zeros((len(nodes) + 1, 1, 3))
        for index, node in enumerate(nodes):
            places[index] = places[node.parent] + rotate(pose[node.parent], node.offset)
        return Samples({name: places[node] for name, node in joints.items()}, {})

    if bound is not None and standing_frame(samples(bound)) is not None:
        # A skin has a frame of its own, so only the saved pose can say which way the character faces in the scene.
        return saved if np.ptp(saved[used] @ bound[used].mT, axis=0).max() < _SAME_TURN else bound
    for pose in (zero, saved):
        if pose is not None and at_rest(samples(pose)):
            return pose
    # Some BVH files give each bone axes of its own, so that every limb lies along one. Blender takes that for the rest.
    for pose in (pose for pose in (bound, saved) if pose is not None):
        posed = samples(pose)
        if standing_frame(posed) is None and (np.abs(limb_directions(posed)).max(axis=-1) > 0.96).all():
            return pose
    return np.broadcast_to(np.eye(3), saved.shape)
