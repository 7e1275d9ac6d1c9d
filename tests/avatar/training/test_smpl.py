import pickle

import numpy as np
import pytest
import torch

import avatar
from avatar.skeleton import forward_kinematics
from avatar.training.bodies.meshes import fit_body_space
from avatar.training.bodies.smpl import shaped, smpl_bodies
from avatar.training.bodies.smpl_file import load_smpl, read_smpl
from avatar.training.sampling import Sampler

BETAS = np.array([0.8, -0.5, 1.0, 0.3, 0, 0, -0.4, 0, 0, 0.2])


def run_smplx(path, betas, pose, transl=(0, 0, 0)):
    betas, pose, transl = (torch.tensor(np.reshape(x, (1, -1)), dtype=torch.float32) for x in (betas, pose, transl))
    output = load_smpl(path)(betas=betas, global_orient=pose[:, :3], body_pose=pose[:, 3:], transl=transl)
    return output.vertices[0].numpy(), output.joints[0, :24].numpy()


def test_chumpy_pickles_plain_pickles_and_npz_read_alike(smpl_arrays, smpl_file, tmp_path):
    np.savez(tmp_path / "model.npz", **smpl_arrays)
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps(smpl_arrays, protocol=5))
    odd = {key: np.asfortranarray(array, array.dtype.newbyteorder(">")) for key, array in smpl_arrays.items()}
    (tmp_path / "odd.pkl").write_bytes(pickle.dumps(odd, protocol=2))
    for path in (smpl_file, tmp_path / "model.npz", tmp_path / "plain.pkl", tmp_path / "odd.pkl"):
        for key, array in read_smpl(path).items():
            np.testing.assert_array_equal(array, smpl_arrays[key])


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"v_template": Trap()}))
    with pytest.raises(ValueError, match=r"asks to run _?io\.open"):
        read_smpl(tmp_path / "model.pkl")
    assert not (tmp_path / "touched").exists()


def test_other_files_are_refused_with_the_cause(smpl_arrays, smpl_file, tmp_path):
    (tmp_path / "short.pkl").write_bytes(smpl_file.read_bytes()[:5000])
    np.savez(tmp_path / "smplx.npz", **smpl_arrays | {"kintree_table": np.zeros((2, 55))})
    np.savez(tmp_path / "motion.npz", poses=np.zeros(3))
    for name, message in {"short.pkl": "not an SMPL model", "smplx.npz": "24 joints", "motion.npz": "lacks"}.items():
        with pytest.raises(ValueError, match=message):
            read_smpl(tmp_path / name)


def test_our_kinematics_and_skinning_match_smplx(smpl_file):
    rng = np.random.default_rng(0)
    betas, pose = rng.normal(size=(40, 10)), rng.normal(0, 0.5, (24, 3))
    vertices, joints = run_smplx(smpl_file, betas[0], pose)
    bodies = shaped(load_smpl(smpl_file), betas)
    np.testing.assert_allclose(forward_kinematics(bodies.joints[0], pose, joints[0])[0], joints, atol=1e-5)
    np.testing.assert_allclose(bodies.posed_vertices(0, pose) + joints[0], vertices, atol=1e-5)

    sampler = Sampler(fit_body_space(bodies), pose[None])
    posed = sampler.pose(sampler.joints[:1], sampler.codes[:1], torch.tensor(pose[None], dtype=torch.float32))
    np.testing.assert_allclose(posed.vertices[0] + torch.tensor(joints[0]), vertices, atol=2e-4)


def test_a_shape_list_from_a_spreadsheet_is_split_without_overlap(smpl_file, tmp_path):
    betas = np.random.default_rng(0).normal(size=(20, 4)).round(3)
    lines = ["b0,b1,b2,b3", *(",".join(map(str, row)) for row in [*betas, *betas])]
    (tmp_path / "shapes.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    training, test = (smpl_bodies(smpl_file, tmp_path / "shapes.csv", 100, test) for test in (False, True))
    assert (len(training.joints), len(test.joints)) == (18, 2)
    assert np.abs(training.joints[:, None] - test.joints).max(axis=(2, 3)).min() > 1e-3


def test_bodies_convert_both_ways(model, smpl_file, bent_pose):
    vertices, joints = run_smplx(smpl_file, BETAS, bent_pose, [1, 2, 3])
    ours = avatar.from_smpl(smpl_file, BETAS, bent_pose, [1, 2, 3], model=model)
    assert np.abs(model.sdf(vertices, *ours[:3])).mean() < 0.002
    assert np.linalg.norm(model.joints(*ours[:3]) - joints, axis=1).mean() < 0.005

    back = avatar.to_smpl(smpl_file, *ours[:3], model=model)
    assert np.abs(back.betas - BETAS).max() < 0.25
    assert np.linalg.norm(run_smplx(smpl_file, *back[:3])[0] - vertices, axis=1).mean() < 0.005
