import numpy as np
import pytest
import torch

from avatar.support.soap import Soap
from shapegym.body.anatomy import MIRROR_JOINTS, MIRROR_SIGNS
from shapegym.body.mirror import HINGES, VECTOR
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.policies.skills import follower_blocks
from shapegym.tasks.getup import GetUp
from shapegym.tasks.location import Location
from shapegym.tasks.reference import Reference
from shapegym.training import mirror
from shapegym.training.networks import Normalizer, Reflect, perceptron
from shapegym.training.skills.layouts import MIRRORS

SHAPE = BodyShape(1.3, 0.8)
# Each is the other with its sides swapped: a ratio of 1.25 becomes one of 0.8.
LOPSIDED = [BodyShape(1.3, 0.8, 1.1, 0.9, 0.25, -0.2), BodyShape(1.3, 0.8, 1.1, 0.9, -0.2, 0.25)]


def mirrored_qpos(qpos):
    return np.hstack([qpos[:, :7] * [1, -1, 1, 1, -1, 1, -1], qpos[:, 7:][:, MIRROR_JOINTS] * MIRROR_SIGNS])


def mirrored_pair(task, shapes=SHAPE):
    """Two simulations that are each other's image in the plane y = 0, after some random steps."""
    episodes = Episodes(task, 2, shapes=shapes, conditioning=True)
    episodes.seed([3, 4])
    episodes.reset()
    sim = episodes.sim
    sim.place(np.arange(2), np.vstack([sim.qpos[:1], mirrored_qpos(sim.qpos[:1])]))
    sim.goal[1] = sim.goal[0] * [1, -1, 1]
    for action in np.random.default_rng(0).normal(0, 0.1, (4, 28)):
        step = episodes.step([action, action[MIRROR_JOINTS] * MIRROR_SIGNS])
    return episodes, step


@pytest.mark.parametrize("shapes", [SHAPE, LOPSIDED], ids=["even", "lopsided"])
@pytest.mark.parametrize("task", [GetUp, Location])
def test_the_mirror_of_an_observation_is_what_a_mirrored_body_observes(task, shapes):
    episodes, step = mirrored_pair(task, shapes)
    order, signs = mirror.of_task(task, episodes.observation_layout)
    assert np.abs(step.observation[0] - step.observation[1]).max() > 0.1
    np.testing.assert_allclose(step.observation[0, order] * signs, step.observation[1], atol=2e-2)
    np.testing.assert_allclose(step.reward[0], step.reward[1], atol=1e-3)


def test_a_follower_sees_a_mirrored_reference_as_the_mirror_says():
    episodes, _ = mirrored_pair(Location)
    qpos = np.random.default_rng(1).normal(0, 0.4, (14, 35))
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    reference = Reference.joined([Reference.of(build_body(SHAPE), each) for each in (qpos, mirrored_qpos(qpos))])
    blocks = follower_blocks(episodes.sim.state(), reference, np.array([0, 14]))
    order, signs = mirror.of_layout({name: block.shape[1] for name, block in blocks.items()}, MIRRORS)
    first, second = np.hstack(list(blocks.values()))
    np.testing.assert_allclose(first[order] * signs, second, atol=2e-2)


def test_a_mirrored_network_gives_the_mirrored_output():
    torch.manual_seed(0)
    inputs = mirror.joined([VECTOR, HINGES, mirror.swapped_halves(6)])
    normalizer = Normalizer(37, inputs)
    normalizer.update(torch.rand(50, 37))
    network = torch.nn.Sequential(normalizer, perceptron(37, (16, 12), 28, mirrors=(inputs, mirror.ACTION)))
    for parameter in network.parameters():
        parameter.data.normal_(0, 0.3)
    values = torch.rand(5, 37)
    torch.testing.assert_close(network(Reflect(inputs)(values)), Reflect(mirror.ACTION)(network(values)))
    assert not torch.allclose(network(values), Reflect(mirror.ACTION)(network(values)), atol=0.1)


def test_the_normalizer_has_the_statistics_of_all_it_saw():
    values = torch.randn(300, 4, generator=torch.Generator().manual_seed(0)) + torch.arange(300)[:, None] / 50
    normalizer = Normalizer(4)
    for chunk in values.split([20, 180, 100]):
        normalizer.update(chunk)
    torch.testing.assert_close(normalizer.mean, values.mean(0))
    torch.testing.assert_close(normalizer.variance, values.var(0), rtol=0.01, atol=0)


def test_soap_solves_an_ill_conditioned_regression_that_slows_adam():
    def final_loss(optimizer_class, **options):
        torch.manual_seed(0)
        inputs = torch.randn(200, 12) * torch.logspace(-1, 0.5, 12) @ torch.linalg.qr(torch.randn(12, 12)).Q
        wanted, layer = inputs @ torch.randn(12, 30), torch.nn.Linear(12, 30)
        optimizer = optimizer_class(layer.parameters(), lr=0.2, **options)
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / 300)
            optimizer.zero_grad()
            (loss := (layer(inputs) - wanted).square().mean()).backward()
            optimizer.step()
        return loss.item()

    assert final_loss(Soap, refresh=4) < 0.6 * final_loss(torch.optim.Adam)
