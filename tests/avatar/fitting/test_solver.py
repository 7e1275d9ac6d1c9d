import numpy as np
import pytest
import trimesh
from scipy.optimize import lsq_linear

import avatar
from avatar.fitting.fit import searcher, shipped
from avatar.fitting.solver.gauss_newton import energy, linearise, step
from avatar.fitting.solver.limits import ANATOMICAL
from avatar.fitting.solver.proxy import JOINTS, PLACED, moved
from avatar.fitting.solver.terms.priors import shape_prior
from avatar.fitting.solver.terms.term import Configuration, Quadratic, cauchy
from avatar.skeleton import JOINT_INDEX


@pytest.fixture(scope="module")
def search():
    return searcher(shipped(), None)


def test_the_gradient_of_a_list_of_terms_is_that_of_its_energy(search):
    def on_a_plane(body):
        points = body.posed.points
        index = np.arange(points.shape[1])[None]
        return cauchy(points[..., 2], index, points, np.broadcast_to([0.0, 0, 1], points.shape), 0.3, 1)

    proxy, terms, rng = search.rough_proxy, [on_a_plane, search.prior, shape_prior], np.random.default_rng(0)
    state, change = rng.normal(0, 0.2, (1, proxy.size)), rng.normal(0, 1e-3, (1, proxy.size))
    after, before = (energy(Configuration(proxy, moved(state, sign * change)), terms)[0] for sign in (1, -1))
    gradient = linearise(Configuration(proxy, state), terms).gradient
    assert np.vdot(gradient, change) == pytest.approx((after - before) / 2, rel=0.02)


def test_steps_reach_the_bounded_minimum_however_strong_the_evidence(search):
    rng, size = np.random.default_rng(0), len(ANATOMICAL.lower)
    matrix = 1e3 * rng.normal(size=(200, size))
    wanted = matrix @ rng.normal(0, 1, size)

    def term(body):
        errors, hessians = body.states[:, JOINTS] @ matrix.T - wanted, np.zeros((1, PLACED, PLACED))
        hessians[:, JOINTS, JOINTS] = matrix.T @ matrix
        return Quadratic(np.vecdot(errors, errors) / 2, np.pad(errors @ matrix, [(0, 0), (6, 0)]), hessians)

    state = np.zeros((1, PLACED))
    for _ in range(25):
        state = step(Configuration(search.proxy.coarser(1, 0), state), [term])
    expected = lsq_linear(matrix, wanted, (ANATOMICAL.lower, ANATOMICAL.upper), "bvls").x
    np.testing.assert_allclose(state[0, JOINTS], expected, atol=0.01)


def test_a_head_on_backwards_and_a_folded_foot_are_not_followed():
    pose = np.zeros((24, 3))
    pose[[JOINT_INDEX["neck"], JOINT_INDEX["head"]], 1] = 1.4
    pose[JOINT_INDEX["left_ankle"], 0] = -1.6
    fit = avatar.fit(trimesh.sample.sample_surface(shipped().mesh(pose=pose, spacing=0.02), 850, seed=0)[0])
    angles = fit.pose[1:].ravel()
    assert fit.success and (angles >= ANATOMICAL.lower - 1e-6).all() and (angles <= ANATOMICAL.upper + 1e-6).all()
