import numpy as np
import pytest

import avatar


@pytest.fixture(scope="session")
def model():
    """The shipped avatar."""
    return avatar.load()


@pytest.fixture(scope="session")
def bent_pose():
    """Left knee raised, left elbow folded, right arm lowered, and the whole body turned."""
    pose = np.zeros((24, 3), np.float32)
    pose[0], pose[1, 0], pose[4, 0], pose[18, 1], pose[17, 2] = (0.1, 0.6, 0), -1.3, 1.9, -1.9, 1.1
    return pose
