"""How much of a fitted body its points really show: which joints were seen, and how closely the build is known."""

import numpy as np
from scipy.spatial import KDTree

from avatar.fitting.inputs.cloud import SKIN_AREA
from avatar.fitting.solver.clothes import FIRST_MODE
from avatar.fitting.solver.gauss_newton import linearise
from avatar.fitting.solver.problem import Problem
from avatar.fitting.solver.proxy import BELOW, PLACED, Proxy
from avatar.fitting.solver.terms.priors import shape_prior
from avatar.runtime.measuring import DENSITY
from avatar.skeleton import NUM_JOINTS, PARENTS, both

_LIMB_ROOTS = [*both("knee"), *both("shoulder")]
_LIMBS = BELOW[:, _LIMB_ROOTS].any(axis=1)
_AROUND = np.where(_LIMBS, 0.05, 0.11)  # metres of skin around each joint that place it
_FEWEST_SEEN = 0.14  # of that skin. One view shows under half.
_ON_SKIN, _CLEAR = 0.025, 0.04  # metres from a limb, and from the rest of the body
_FEWEST_CLEAR = 0.007  # of the points


def seen_skin(problem: Problem, state: np.ndarray) -> np.ndarray:
    """(V,) whether the cloud has points on each of the proxy's, for the body `state` (P,)."""
    body, cloud, proxy = problem.at(state[None]), problem.cloud, problem.proxy
    rows, points = problem.surface(1)(body), body.posed.points[0]
    on = rows.residuals[0] < _ON_SKIN
    if not on.any():
        return np.zeros(len(points), bool)
    # A point vouches only for skin near the piece that it lies on, and so not for a limb that is tucked in behind.
    vouched = KDTree(proxy.points[rows.nearest[0, on]]).query(proxy.points)[0] < max(0.01, cloud.gap(problem.count))
    vouched &= ~cloud.hidden(points)
    if cloud.view is not None:
        vouched &= body.posed.normals[0] @ cloud.view > 0
    # A hidden limb is drawn to the body, where it passes for folds. One that was seen has points that stand clear.
    bones = proxy.weights.argmax(axis=1)
    for limb in BELOW[:, _LIMB_ROOTS].T[:, bones] > 0:
        own = cloud.points[: problem.count][on & limb[rows.nearest[0]]]
        if (KDTree(points[~limb]).query(own)[0] > _CLEAR).sum() < _FEWEST_CLEAR * len(on):
            vouched &= ~limb
    return vouched


def seen_joints(proxy: Proxy, skin: np.ndarray) -> np.ndarray:
    """(24,) whether enough of the `skin` (V,) around each joint was seen."""
    distances = np.linalg.norm(proxy.joints[:, None] - proxy.points, axis=2)
    weights = np.exp(-0.5 * np.square((distances - distances.min(axis=1, keepdims=True)) / _AROUND[:, None]))
    own = np.eye(NUM_JOINTS) + np.eye(NUM_JOINTS)[list(PARENTS)]
    weights[_LIMBS] *= (own @ proxy.weights.T)[_LIMBS]
    seen = weights @ skin > _FEWEST_SEEN * weights.sum(axis=1)
    seen[both("hand")] &= seen[both("wrist")]
    return seen


def proxy_distances(problem: Problem, state: np.ndarray) -> np.ndarray:
    """(N,) the signed distances of the cloud's points from the proxy in `state` (P,)."""
    rows = problem.surface(1)(body := problem.at(state[None]))
    return -rows.residuals[0] * np.sign(np.vecdot(rows.directions[0], body.posed.normals[0, rows.nearest[0]]))


def systematic_error(problem: Problem, state: np.ndarray, distances: np.ndarray) -> float:
    """How much of `distances` (N,), in metres, is surely not noise: a lower bound on what neighbours have in common."""
    feet = problem.surface(1)(problem.at(state[None])).at[0]  # on the skin, so that noise does not choose neighbours
    distances = distances.clip(*3 * np.median(np.abs(distances)) * np.array([-1, 1]))
    products = distances * distances[KDTree(feet).query(feet, 5)[1][:, 1:]].mean(axis=1)
    return float(np.sqrt(max(0, products.mean() - 3 * products.std() / np.sqrt(len(products)))))


def size_jacobian(proxy: Proxy) -> np.ndarray:
    """(2, K) the metres of height and kilograms of weight that each mode adds to the unclothed body."""
    crown, sole = (np.argsort(sign * proxy.points[:, 1])[:4] for sign in (-1, 1))
    heights = (proxy.point_modes[:, crown, 1] - proxy.point_modes[:, sole, 1]).mean(axis=1)
    weights = DENSITY * SKIN_AREA * np.vecdot(proxy.point_modes, proxy.normals).mean(axis=1)
    return np.array([heights, weights]) * (proxy.modes < FIRST_MODE)


def laplace(problem: Problem, state: np.ndarray) -> tuple[float, np.ndarray]:
    """Laplace's approximation about the best `state` (P,): the negative log evidence for the problem's proxy, and the
    standard deviations (2,) of the unclothed body's height and weight, in metres and kilograms."""
    (energy,), _, (hessian,) = linearise(problem.at(state[None]), [*problem.terms(problem.surface(0.01)), shape_prior])
    hessian = hessian + 1e-3 * np.eye(len(hessian))
    jacobian = np.pad(size_jacobian(problem.proxy), [(0, 0), (PLACED, 0)])
    variances = np.vecdot(jacobian, np.linalg.solve(hessian, jacobian.T).T)
    return float(energy + np.linalg.slogdet(hessian)[1] / 2), np.sqrt(variances.clip(0))
