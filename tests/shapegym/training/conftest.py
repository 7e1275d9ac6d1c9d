import numpy as np
import pytest

import avatar


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A folder with one clip: standing, and waving the left arm."""
    folder = tmp_path_factory.mktemp("clips")
    poses = np.zeros((90, 24, 3))
    poses[:, 16, 2], poses[:, 17, 2] = -0.9 + 0.3 * np.sin(np.arange(90) / 8), 1.2
    avatar.write_motion(avatar.Motion(poses, np.tile([0, 0.97, 0], (90, 1)), 30), folder / "wave.npz")
    return folder
