import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import avatar

EXAMPLE = runpy.run_path(Path(__file__).parents[3] / "scripts/examples/resolve_collisions.py")
SHAPE, T_POSE = torch.zeros(96), torch.zeros(24, 3)


@pytest.fixture(scope="module")
def module():
    return avatar.load_torch()


@pytest.fixture(scope="module")
def skin(model):
    return model.skin(spacing=0.012)


def arm_lowered(angle):
    pose = T_POSE.clone()
    pose[16, 2] = -angle
    return pose


def floor(points):
    return points[..., 1]


def test_points_count_by_their_depth(module, model):
    points = np.random.default_rng(0).uniform(-1, 1, (2, 20_000, 3)).astype(np.float32)
    shapes, shifts = np.array([model.sample_shape(seed) for seed in (0, 1)]), np.float32([[0, 0, 0], [0.3, 0, 0]])
    expected = [
        (0.01 - model.sdf(*each[:2], None, each[2])).clip(0).sum() for each in zip(points, shapes, shifts, strict=True)
    ]
    arguments = map(torch.tensor, (points, shapes, np.zeros((2, 24, 3), np.float32), shifts))
    np.testing.assert_allclose(avatar.scene_collision(module, *arguments, margin=0.01), expected, rtol=1e-4)


def test_a_function_gives_the_skins_area_times_its_depth(module, skin):
    mesh = skin.posed(translation=[0, 0.7, 0])
    expected = (mesh.area_faces * (-mesh.triangles_center[:, 1]).clip(0)).sum()
    loss = avatar.scene_collision(module, floor, SHAPE, T_POSE, torch.tensor([0, 0.7, 0]))
    assert loss.item() == pytest.approx(expected, rel=0.2)


def test_a_free_body_has_no_loss_and_no_gradient(module):
    pose = arm_lowered(0.8).requires_grad_()
    losses = [avatar.self_intersection(module, SHAPE, pose)]
    for scene in (floor, torch.full((5, 3), 9.0), torch.zeros(0, 3)):
        losses.append(avatar.scene_collision(module, scene, SHAPE, pose, torch.tensor([0, 1.2, 0])))
    assert [loss.item() for loss in losses] == [0] * 4
    assert not torch.autograd.grad(sum(losses), pose)[0].any()


def test_self_intersection_agrees_with_the_mesh(module, skin):
    crossed = T_POSE.clone()
    crossed[[1, 2], 2] = torch.tensor([-0.12, 0.12])
    poses = torch.stack([T_POSE, arm_lowered(1.0), arm_lowered(1.7), crossed])
    losses = avatar.self_intersection(module, SHAPE.expand(4, -1), poses)
    crossings = [EXAMPLE["crossing_triangles"](skin, skin.posed(pose.numpy())) for pose in poses]
    assert (losses > 0).tolist() == [count > 0 for count in crossings] == [False, False, True, True]
    assert losses[3].item() == pytest.approx(avatar.self_intersection(module, SHAPE, crossed).item(), rel=1e-3)


@pytest.mark.parametrize("scene", [None, floor, torch.tensor([[0, 0.6, 0.05], [0.1, 0.3, 0]])])
def test_gradients_match_finite_differences(scene):
    module = avatar.load_torch().double()

    def loss(values):
        body = values[:96], values[96:168].reshape(24, 3)
        if scene is None:
            return avatar.self_intersection(module, *body)
        return avatar.scene_collision(module, scene, *body, values[168:])

    values = torch.cat([SHAPE, arm_lowered(1.7).ravel(), torch.tensor([0, 0.6, 0])]).double().requires_grad_()
    direction = torch.tensor(np.random.default_rng(0).normal(0, 1e-7, len(values)))
    slope = torch.autograd.grad(loss(values), values)[0] @ direction
    assert slope != 0
    assert (loss(values + direction) - loss(values - direction)).item() / 2 == pytest.approx(
        slope.item(), rel=1e-3, abs=0
    )


def test_the_example_frees_an_arm_from_the_hip(module, skin):
    def loss(pose, _):
        return 1e4 * avatar.self_intersection(module, SHAPE, pose, margin=0.005)

    pose, _ = EXAMPLE["resolve"](loss, arm_lowered(1.55).numpy(), [0, 0, 0], steps=60)
    before, after = (
        EXAMPLE["crossing_triangles"](skin, skin.posed(each)) for each in (arm_lowered(1.55).numpy(), pose)
    )
    assert before > 100
    assert after == 0


def test_the_example_lifts_a_body_out_of_the_bench(module, skin):
    def loss(*body):
        return 1e4 * avatar.scene_collision(module, EXAMPLE["bench_distance"], SHAPE, *body, margin=0.003)

    start = np.zeros((24, 3)), [0, 0.47 - skin.vertices[:, 1].min(), -0.1]
    before, after = (EXAMPLE["depth_in_bench"](skin.posed(*body)) for body in (start, EXAMPLE["resolve"](loss, *start)))
    assert before > 25
    assert after < 1


@pytest.mark.parametrize(
    ("scene", "margin", "message"),
    [(torch.zeros(4, 2), 0, "scene must be"), (torch.full((1, 3), torch.nan), 0, "finite"), (floor, 1, "margin")],
)
def test_bad_arguments_are_refused(module, scene, margin, message):
    with pytest.raises(ValueError, match=message):
        avatar.scene_collision(module, scene, SHAPE, T_POSE, margin=margin)
