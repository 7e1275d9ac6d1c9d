import pickle
import sys
import types

import numpy as np
import pytest
from scipy import sparse

from avatar.skeleton import PARENTS
from avatar.training.bodies.meshes import fit_body_space
from avatar.training.sampling import Sampler


@pytest.fixture(scope="session")
def bodies():
    """Anny bodies that neither the shipped avatar's training set nor its test set holds."""
    pytest.importorskip("anny")
    from avatar.training.bodies.anny import anny_bodies

    return anny_bodies(24, seed=2)


@pytest.fixture(scope="session")
def sampler(bodies, bent_pose):
    return Sampler(fit_body_space(bodies), bent_pose[None])


@pytest.fixture(scope="session")
def smpl_arrays(bodies):
    """A model in SMPL's layout, made from Anny, with its pelvis away from the origin and small pose correctives."""
    count, shift = len(bodies.vertices), np.array([0, -0.2, 0.03])
    rows = bodies.vertices.reshape(count, -1).astype(float)
    _, deviations, axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    directions = (axes[:10] * deviations[:10, None] / np.sqrt(count)).T.reshape(-1, 3, 10)
    template, regressor = rows.mean(axis=0).reshape(-1, 3), np.zeros((24, len(bodies.weights)))
    for joint, place in enumerate(bodies.joints.mean(axis=0)):
        nearby = np.linalg.norm(template - place, axis=1).argsort()[:200]
        system = np.vstack(
            [(bodies.vertices[:, nearby] - bodies.joints[:, joint, None]).mT.reshape(-1, 200), np.full(200, 10)]
        )
        shares = np.linalg.lstsq(system, np.eye(len(system))[-1] * 10, rcond=1e-5)[0]
        regressor[joint, nearby] = shares / shares.sum()
    bumps = np.random.default_rng(0).normal(0, 5e-4, (24, 3 * 207))
    return {
        "v_template": template + shift,
        "f": bodies.faces.astype(np.uint32),
        "shapedirs": directions,
        "posedirs": (bodies.weights @ bumps).reshape(-1, 3, 207).astype(np.float32),
        "J_regressor": regressor,
        "kintree_table": np.array([PARENTS, range(24)]).astype(np.uint32),
        "weights": bodies.weights,
    }


@pytest.fixture(scope="session")
def smpl_file(smpl_arrays, tmp_path_factory):
    """That model as the official files hold one: a protocol 2 pickle of chumpy arrays and a scipy matrix."""
    pytest.importorskip("smplx")
    module = types.ModuleType("chumpy.ch")
    module.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    content = smpl_arrays | {"J_regressor": sparse.csc_matrix(smpl_arrays["J_regressor"]), "bs_style": "lbs"}
    for key in ("v_template", "shapedirs", "posedirs", "weights"):
        content[key] = module.Ch()
        vars(content[key]).update(x=smpl_arrays[key], _dirty_vars={"x"}, _itr=None, _depends_on_deps={})
    path = tmp_path_factory.mktemp("smpl") / "basicModel_neutral.pkl"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", module)
        patch.setitem(sys.modules, "chumpy.ch", module)
        path.write_bytes(pickle.dumps(content, protocol=2))
    return path


@pytest.fixture(scope="session")
def amass_folder(model, tmp_path_factory):
    """Two subjects with three sequences each, in AMASS's layout."""
    folder, rng = tmp_path_factory.mktemp("amass"), np.random.default_rng(0)
    (folder / "LICENSE.txt").write_text("terms")
    for subject in ("50002", "50004"):
        (folder / subject).mkdir()
        np.savez(folder / subject / "shape.npz", betas=np.zeros(16))
        for action in ("hips", "knees", "punching"):
            poses = np.zeros((20, 156))
            poses[:, :66] = model.decode_poses(rng.normal(size=(20, 32)))[:, :22].reshape(20, -1)
            poses[:, 0] = np.pi / 2  # AMASS is Z up
            trans = np.tile([0, 0, 0.9], (20, 1))
            np.savez(folder / subject / f"{subject}_{action}_poses.npz", poses=poses, trans=trans, mocap_framerate=60.0)
    return folder
