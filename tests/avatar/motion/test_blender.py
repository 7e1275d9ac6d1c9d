"""Blender as an independent reader and writer. `.ci/run` installs its `bpy`, in an environment of its own."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import avatar
from avatar.skeleton import JOINT_NAMES, PARENTS, unit

# CMU's skeleton has splayed legs and a T-pose for its first frame. ACCAD's Male1 has no human zero pose at all.
CLIPS = {"cmu": "35_17.bvh", "female": "Female1_C03_Run.bvh", "male": "Male1_C24_QuickSideStepLeft.bvh"}
LIMB_ENDS = [4, 5, 7, 8, 18, 19, 20, 21]


@pytest.fixture(scope="module")
def folder(mocap_folder, tmp_path_factory):
    if not (python := os.environ.get("SHAPEGYM_TEST_BLENDER")):
        pytest.skip("SHAPEGYM_TEST_BLENDER does not name a Python that has bpy")
    folder, skin = tmp_path_factory.mktemp("blender"), avatar.load().skin(spacing=0.03)
    for name, file in CLIPS.items():
        shutil.copy(mocap_folder / "skills" / file, folder / f"{name}.bvh")
    motion = skin.retarget(avatar.read_motion(folder / "female.bvh"))
    avatar.write_animation(skin, motion, folder / "ours.glb")
    np.save(folder / "ours.npy", avatar.Motion(motion.poses, motion.translations, 30, skin.joints).joints())
    done = subprocess.run([python, "-I", Path(__file__).with_name("in_blender.py"), folder], capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return folder


def test_blender_gives_our_animation_the_same_joints(folder):
    places = json.loads((folder / "ours.json").read_text())
    played = np.stack([places[name] for name in JOINT_NAMES], axis=1)
    print(f"{1000 * np.abs(played - np.load(folder / 'ours.npy')).max():.4f} mm")
    np.testing.assert_allclose(played, np.load(folder / "ours.npy"), atol=1e-4)


@pytest.mark.parametrize("export", ["bare.glb", "skinned.glb", "skinned.fbx", "opening.fbx", "bare.fbx"])
@pytest.mark.parametrize("clip", CLIPS)
def test_blenders_exports_read_back_within_a_degree(folder, clip, export):
    motion, expected = avatar.read_motion(folder / f"{clip}-{export}"), avatar.read_motion(folder / f"{clip}.bvh")
    assert (len(motion), motion.fps) == (len(expected), expected.fps)
    (positions, rotations), (wanted, wanted_rotations) = motion.kinematics(), expected.kinematics()
    bones = [unit(each[:, LIMB_ENDS] - each[:, np.take(PARENTS, LIMB_ENDS)]) for each in (positions, wanted)]
    swing = np.degrees(np.arccos(np.vecdot(*bones).clip(max=1))).max()
    turn = np.degrees(Rotation.from_matrix(rotations.mT @ wanted_rotations).magnitude()).max()
    print(f"{clip}-{export}: limbs {swing:.2f}, joints {turn:.2f} degrees")
    assert swing < 1
    np.testing.assert_allclose(positions[:, LIMB_ENDS], wanted[:, LIMB_ENDS], atol=0.02)
    # Without a skin, Blender's FBX has no rest pose, from which to measure a joint's rotation.
    assert turn < 1 or export in ("opening.fbx", "bare.fbx")


def test_mutated_binary_fbx_is_read_or_refused(folder, fuzz, tmp_path):
    path = Path(shutil.copy(folder / "female-skinned.fbx", tmp_path))
    fuzz(path, "bytes", lambda: avatar.read_motion(path).joints())
