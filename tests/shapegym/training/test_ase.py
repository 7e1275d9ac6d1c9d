"""ASE's terms on toy cases, and the paper's two fine-tunings."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import shapegym
from avatar.support.checkpoints import load_checkpoint
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.cli import main
from shapegym.policies.skills import Skills, skills_folder
from shapegym.sim.cpu import Simulations
from shapegym.training import mirror
from shapegym.training.folder import CHECKPOINT_FILE
from shapegym.training.skills.adversary import Adversary, diversity_loss
from shapegym.training.skills.distillation import StudentLearner
from shapegym.training.skills.layouts import tracker_layout
from shapegym.training.skills.recipe import RECIPES
from shapegym.training.skills.sampling import dealt, failure_weights

BASELINE = skills_folder("baseline") / "weights.safetensors"


def unit_latents(count):
    return torch.nn.functional.normalize(torch.randn(count, 4), dim=1)


def minimize(module, loss, steps):
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@pytest.fixture(scope="module")
def adversary():
    """Trained on motions that show their latent in four numbers, and differ from captured ones in the fifth."""
    torch.manual_seed(0)
    adversary = Adversary(mirror.joined([mirror.swapped_halves(4), mirror.unchanged(1)]), 4)

    def loss():
        latent = unit_latents(128)
        return adversary.loss(toy_motion(latent, -3.0), latent, toy_motion(unit_latents(128), 3.0))

    minimize(adversary, loss, 120)
    return adversary


def toy_motion(latent, style):
    return torch.cat([latent, style + 0.3 * torch.randn(len(latent), 1)], dim=1)


def test_the_discriminator_rewards_motion_like_the_captured(adversary):
    latent = unit_latents(200)
    like, unlike = (adversary.rewards(toy_motion(latent, style), latent)[0] for style in (3.0, -3.0))
    assert like.min() > 2 * np.log(2) > unlike.max()  # D = 1/2 lies between them


def test_the_gradient_penalty_flattens_the_discriminator_at_captured_motion(adversary):
    captured = toy_motion(unit_latents(200), 3.0).requires_grad_()
    between = toy_motion(unit_latents(200), 0.0).requires_grad_()
    at_captured, elsewhere = (
        torch.autograd.grad(adversary(motion, unit_latents(200))[0].sum(), motion)[0].norm(dim=1).mean()
        for motion in (captured, between)
    )
    assert at_captured < 0.2 * elsewhere


def test_the_skill_encoder_rewards_motion_that_shows_its_latent(adversary):
    latent = unit_latents(200)
    assert adversary.rewards(toy_motion(latent, -3.0), latent)[1].mean() > 0.95
    assert adversary.rewards(toy_motion(unit_latents(200), -3.0), latent)[1].mean() < 0.3


def test_the_diversity_loss_makes_action_distance_follow_latent_distance():
    torch.manual_seed(0)
    actor = torch.nn.Linear(4, 8)
    minimize(actor, lambda: diversity_loss(actor, unit_latents(128)), 400)
    first, second = unit_latents(200), unit_latents(200)
    distance = (actor(first) - actor(second)).square().mean(dim=1).detach()
    np.testing.assert_allclose(distance, (1 - (first * second).sum(dim=1)) / 2, rtol=0.15)


def test_corrections_start_at_zero():
    observation, latent = torch.randn(9, sum(tracker_layout().values())), torch.randn(9, 24)
    actions = []
    for method in ("baseline", "shape-aware"):
        student = StudentLearner(RECIPES[method], torch.nn.Identity(), torch.device("cpu"))
        load_checkpoint(BASELINE, {"student": student}, new="correction")
        actions.append(student.agent.decoder(student.agent.for_decoder(observation), latent))
    assert torch.equal(*actions)


def test_shape_aware_training_changes_the_corrections_and_no_frozen_weight(clips, tmp_path):
    small = "--shapes 0.75,1 1.5,1 --envs 8 --workers 1 --student-samples 160 --adversarial-samples 960 --failures-of"
    start = ["--method", "shape-aware", "--start", "baseline", "--clips", str(clips), "--out", str(tmp_path)]
    main(["skills", "train", *start, *small.split()])
    before, after = load_file(BASELINE), load_file(tmp_path / CHECKPOINT_FILE)
    frozen = [name for name in before if name.startswith(("student/agent.decoder", "adversarial/critic"))]
    assert len(frozen) == 20
    for name in frozen:
        assert torch.equal(before[name].float(), after[name]), name
    for part in ("student/agent.decoder", "adversarial/critic"):
        assert after[f"{part}.correction.network.4.weight"].abs().max() > 0


@pytest.mark.parametrize("method", ["baseline", "randomized"])
def test_a_blind_embedding_reads_only_the_latents_direction_and_no_shape(method):
    skills, sim = Skills(method), Simulations([build_body(BodyShape()), build_body(BodyShape(2, 0.5))])
    sim.place(np.arange(2), np.array([body.model.key_qpos[0] for body in sim.bodies]) + np.eye(35)[2])
    latent = np.random.default_rng(0).uniform(-1, 1, 24)
    np.testing.assert_allclose(*skills.decode(sim.state(), np.array([latent, 0.3 * latent])), atol=1e-5)
    assert not any(shapegym.load_policy(f"{task}/{method}").contract["conditioning"] for task in ("reach", "getup"))


def test_sampling_follows_the_weights():
    weights = np.random.default_rng(0).uniform(0.1, 1.1, 35)
    simulated = dealt(shapegym.BODY_SHAPES, weights, 1000)
    counts = [simulated.count(shape) for shape in shapegym.BODY_SHAPES]
    np.testing.assert_allclose(counts, 1000 * weights / weights.sum(), atol=1)


def test_bodies_that_the_baseline_fails_on_weigh_more():
    base, giant = failure_weights(["getup/baseline"], [BodyShape(), BodyShape(2, 0.5)])
    assert 0 < base < 0.3 and giant > 0.6


def test_a_fine_tuning_needs_a_baseline(tmp_path):
    with pytest.raises(SystemExit, match="give --start baseline"):
        main(["skills", "train", "--method", "randomized", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="cannot start from universal"):
        main(["skills", "train", "--method", "randomized", "--start", "universal", "--out", str(tmp_path)])
