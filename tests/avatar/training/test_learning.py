import json

import numpy as np
import pytest
import torch

import avatar
from avatar.cli import main
from avatar.networks.field import OCTAVES, OUTPUT_SCALE
from avatar.support.files import EXPORTED
from avatar.support.soap import StackedSoap
from avatar.training.initial import initial_field
from avatar.training.loop import Round, read_network, run_round
from avatar.training.losses import exact_losses, exact_samples
from avatar.training.metrics import avatar_method, draw_cases, score
from avatar.training.train_autoencoder import initial_autoencoder, train_vjointer
from avatar.training.train_field import annealing, train_field


def test_the_shipped_avatar_meets_its_targets_on_unseen_bodies(model, bodies, bent_pose):
    for case in draw_cases(bodies, 0.7 * bent_pose[None], 2):
        row = score(avatar_method(model), case)
        assert row["iou_mean"] >= 97
        assert row["chamfer_mm"] <= 1
        assert row["far_within_1cm_or_5pc"] > 99.5
    errors = np.linalg.norm(model.decode_skeletons(model.encode_skeletons(bodies.joints)) - bodies.joints, axis=2)
    assert errors.mean(axis=0).max() < 0.003


def test_the_metrics_measure_a_known_error(bodies):
    import igl

    (case,) = draw_cases(bodies, np.zeros((1, 24, 3)), 1)
    mesh = np.asarray(case.mesh.vertices), np.asarray(case.mesh.faces)

    def inflated(points):
        points = points.astype(float)
        distances = np.sqrt(igl.point_mesh_squared_distance(points, *mesh)[0])
        return np.where(igl.fast_winding_number(*mesh, points) > 0.5, -distances, distances) - 0.003

    row = score(lambda case: inflated, case, spacing=0.012)
    assert row["far_error_mm"] == pytest.approx(3, abs=1e-3)
    assert row["chamfer_mm"] == pytest.approx(3, abs=0.4)
    assert row["gradient_norm"] == pytest.approx(1, abs=0.01)
    assert row["iou_surface"] < row["iou_uniform"] < 90


def test_annealing_switches_on_every_frequency_by_a_fifth_of_training():
    octaves = torch.linspace(0, OCTAVES - 1, 10)
    assert annealing(octaves, 0).max() == 0
    assert annealing(octaves, 0.1)[[0, -1]].tolist() == [1, 0]
    assert annealing(octaves, 0.2).min() == pytest.approx(1)


def test_soap_solves_a_badly_conditioned_regression():
    torch.manual_seed(0)
    mixing = torch.logspace(-2, 0, 8)[:, None] * torch.linalg.qr(torch.randn(8, 8)).Q
    truth, weights = torch.randn(2, 8, 4), torch.zeros(2, 8, 4, requires_grad=True)
    optimiser = StackedSoap([weights])
    for step in range(600):
        optimiser.rate.fill_(0.1 * (1 - step / 600))
        optimiser.step((torch.randn(2, 16, 8) @ mixing @ (weights - truth)).abs().sum())
        if step % 10 == 0:
            optimiser.refresh()
    assert (weights - truth).abs().max() < 0.05  # Adam stops at 0.7


@pytest.mark.parametrize("recipe", ["exact", "paper"])
def test_each_recipe_brings_a_displaced_surface_back(sampler, recipe, tmp_path):
    torch.manual_seed(0)
    field = avatar.load_torch().sdf.requires_grad_()
    field.last.bias.data += 0.02 / OUTPUT_SCALE
    posed = sampler.draw(2)
    points = sampler.on_surface(posed, 300).points
    before = field(field.condition(*posed[:3]), points)[0].mean()
    train_field(field, sampler, Round(tmp_path / "sdf.safetensors", [{}], {}, 8, 600), recipe, batch=1, rate=0.03)
    assert field(field.condition(*posed[:3]), points)[0].mean() < before - 0.002


def test_a_new_field_starts_near_the_average_body_and_learns(sampler, tmp_path):
    torch.manual_seed(0)
    field = initial_field(sampler, width=16)
    posed = sampler.draw(2)
    samples = exact_samples(sampler, posed, 768)
    before = exact_losses(field, field.condition(*posed[:3]), samples)
    train_field(field, sampler, Round(tmp_path / "sdf.safetensors", [], {}, 40, 600), "exact", batch=1, rate=0.01)
    assert sum(exact_losses(field, field.condition(*posed[:3]), samples).values()) < 0.9 * sum(before.values())
    assert field(field.condition(*posed[:3]), torch.tensor([[[0, 0, 1.0]]] * 2))[0].mean().item() == pytest.approx(
        0.8, abs=0.2
    )


def test_vjointer_learns_its_skeletons(sampler, tmp_path):
    torch.manual_seed(0)
    network = initial_autoencoder(sampler.joints, noise=0.001)
    train_vjointer(network, sampler, Round(tmp_path / "vjointer.safetensors", [], {}, 200, 600))
    error = (network.decode(network.encode(sampler.joints)[0]) - sampler.joints).abs().mean()
    assert error < 0.4 * (sampler.joints - sampler.joints.mean(dim=0)).abs().mean()


def test_smpl_and_amass_files_train_resume_export_and_evaluate(smpl_file, amass_folder, tmp_path, capsys):
    run = str(tmp_path / "run")
    short = ["--steps", "2", "--batch", "1", "--device", "cpu", "--rate", "1e-5"]
    source = ["--smpl", str(smpl_file), "--motions", str(amass_folder), "--bodies", "20"]
    main(["train", run, *source, *short, "--start-from", str(EXPORTED / "avatar")])
    main(["train", run, *short, "--stages", "sdf", "--losses", "paper"])
    main(["export", run])

    rounds = json.loads((tmp_path / "run/exported/model_card.json").read_text())["training"]["sdf"]
    assert [(entry["losses"], entry["steps"]) for entry in rounds[-2:]] == [("exact", 2), ("paper", 2)]
    assert avatar.load(tmp_path / "run/exported").sdf([[0, 0, 0], [0, 0, 1]]).round(1) == pytest.approx(
        [-0.1, 0.9], abs=0.11
    )

    (tmp_path / "mine.py").write_text(
        "import igl, numpy as np\n"
        "def truth(case):\n"
        "    mesh = np.asarray(case.mesh.vertices), np.asarray(case.mesh.faces)\n"
        "    return lambda points: igl.fast_winding_number(*mesh, points.astype(float))\n"
    )
    function = ["--function", f"{tmp_path / 'mine.py'}:truth", "--occupancy", "--spacing", "0.02"]
    main(["evaluate", "--data", run, "--cases", "1", *function, "-o", str(tmp_path / "report.json")])
    assert json.loads((tmp_path / "report.json").read_text())["summary"]["iou_mean"]["mean"] > 99.9
    assert "chamfer_mm" in capsys.readouterr().out


def test_a_round_that_diverges_leaves_the_earlier_checkpoint(tmp_path):
    path, network = tmp_path / "sdf.safetensors", torch.nn.Linear(2, 2)
    plan = Round(path, [], {}, steps=1, seconds=60)
    list(run_round(network, lambda: {"loss": torch.zeros(())}, plan))
    good = network.weight.detach().clone()
    network.weight.data[0] = np.nan
    with pytest.raises(ValueError, match="diverged"):
        list(run_round(network, lambda: {"loss": torch.zeros(())}, plan))
    state, history = read_network(path)
    assert torch.equal(state["weight"], good) and [entry["steps"] for entry in history] == [1]
