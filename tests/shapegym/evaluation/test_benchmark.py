import csv
import json

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

import shapegym
from shapegym import BODY_SHAPES, SPLITS, BodyShape, Report
from shapegym.evaluation import benchmark
from shapegym.evaluation.report import wilson_interval
from shapegym.evaluation.rollout import start_episodes

TWO = [BodyShape(0.5, 1), BodyShape(2, 1)]


def stand(observation):
    return np.zeros((len(observation), 28))


def quick(policy=stand, env_id="location", **options):
    return shapegym.evaluate(policy, env_id, **{"shapes": TWO, "episodes": 3, "episode_seconds": 1} | options)


class StandIfTall(shapegym.Task):
    reward_weights = {"one": 1.0}  # noqa: RUF012

    def start(self, body, random):
        return shapegym.Start(shapegym.standing_start(body, random))

    def reward_terms(self, state):
        return {"one": state.xp.ones_like(state.uprightness)}

    def goal_reached(self, state):
        return state.body.legs > 1


shapegym.register_task("StandIfTall-v0", StandIfTall)


def test_a_row_an_episode_with_mean_interval_and_worst_body():
    report = quick(env_id="StandIfTall-v0")
    assert len(report) == 6 and report.success == 0.5 and report.worst() == (TWO[0], 0)
    assert [(row["legs"], row["episode"], row["success"]) for row in report] == [
        (legs, episode, legs > 1) for legs in (0.5, 2) for episode in range(3)
    ]
    assert report[0]["total_reward"] == 30 and report[0]["seconds"] == 1
    assert report.interval == wilson_interval(3, 6) and report.trained_shapes is None
    assert list(report.by_body) == ["success", "final_jerk"]


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (7, 20), (3470, 3500), (100, 100)])
def test_the_interval_is_wilsons(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(expected, abs=1e-6)


def test_an_episode_depends_only_on_seed_shape_and_number(monkeypatch):
    rows = quick().rows
    assert len({row["total_reward"] for row in rows}) == 6
    assert quick(shapes=TWO[1], episodes=2, threads=1).rows == rows[3:5]
    assert quick(seed=1).rows != rows
    monkeypatch.setattr(benchmark, "_MOST_AT_ONCE", 2)
    assert quick().rows == rows


def test_evaluation_goals_are_not_those_of_training_seeds():
    envs = gym.make_vec("ShapeLocation-v0", 300)
    envs.reset(seed=0)
    evaluated = start_episodes(stand, "location", [(BodyShape(), number) for number in range(100)], 0)
    assert not set(evaluated.sim.goal[:, 0]) & set(envs.episodes.sim.goal[:, 0])
    assert all(generator.bit_generator.seed_seq.spawn_key for generator in evaluated.generators)


def test_any_callable_serves_and_chooses_its_observation():
    assert quick(lambda observation: np.zeros(28)).rows == quick().rows
    widths = set()
    for conditioning in (True, False):
        quick(lambda batch: widths.add(batch.shape[1]) or stand(batch), conditioning=conditioning, episodes=1)
    plain = gym.make("ShapeLocation-v0").observation_space.shape[0]
    assert widths == {plain, plain + 8}


def test_the_transfer_check_runs_other_physics():
    report = quick(integrator="implicitfast")
    assert "implicitfast" in str(report) and report.rows != quick().rows


def test_overlap_with_the_training_bodies(untrained_run):
    report = quick(untrained_run, None, shapes=[*SPLITS["corners"][:2], BodyShape()], episodes=1)
    assert report.trained_shapes == SPLITS["corners"][:2] and "trained on 2 of these 3" in str(report)
    policy = shapegym.load_policy(untrained_run)
    policy.contract |= {"trained_shapes": [], "trained_ranges": {"legs": [1, 2], "arms": [1, 1]}}
    assert quick(policy, None, episodes=1).trained_shapes == (TWO[1],)


def test_bad_requests(untrained_run):
    with pytest.raises(ValueError, match="trained on ShapeReach-v0"):
        quick(untrained_run, "location")
    for options, message in (
        ({"episodes": 0}, "episodes"),
        ({"episodes": 10**9}, "episodes"),
        ({"seed": -1}, "seed"),
        ({"env_id": None}, "pass env_id"),
        ({"env_id": "walk"}, "no task 'walk'"),
        ({"policy": object()}, "export_policy"),
        ({"policy": lambda batch: stand(batch) + np.nan}, "finite"),
    ):
        with pytest.raises(ValueError, match=message):
            quick(**options)


def test_files_hold_the_same_rows_and_unmeasured_values_are_null(tmp_path):
    report = quick()
    for suffix in ("json", "csv"):
        report.save(tmp_path / f"report.{suffix}")
    stored = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert stored["episodes"] == report.rows and stored["bodies"][1]["skating"] is None
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert [float(row["final_jerk"]) for row in rows] == [row["final_jerk"] for row in report]


@pytest.mark.parametrize("shapes", [BODY_SHAPES, tuple(BodyShape(1 + i / 40, 1 - i / 90) for i in range(35))])
def test_the_heat_map_darkens_with_failure(shapes, tmp_path):
    brightness = []
    for failures in (0, 20):
        flags = np.arange(35)[:, None] >= failures
        columns = {"success": flags, "fell": ~flags, "diverged": flags & False}
        Report("Task-v0", 0, "discrete", shapes, columns, None).save(tmp_path / "map.png")
        brightness.append(np.asarray(Image.open(tmp_path / "map.png").convert("L")).mean())
    assert brightness[1] < brightness[0]


def test_bodies_beyond_the_captured_grid_are_not_counted_as_unnatural():
    def within(*shapes):
        flags, jerk = np.ones((len(shapes), 1), dtype=bool), np.full((len(shapes), 1), 50.0)
        lines = str(Report("Task-v0", 0, "discrete", shapes, {"success": flags, "walking_jerk": jerk}, None))
        return next(line for line in lines.splitlines() if line.startswith("bodies within"))

    assert within(BodyShape(2.5, 1)).endswith("not measured")
    assert within(BodyShape(2.5, 1), BodyShape()).endswith("1/1")


def test_bodies_that_only_the_decoder_trained_on_are_not_held_out():
    policy, unseen = shapegym.load_policy("reach/universal"), BodyShape(1.01, 1)
    policy.contract["trained_shapes"] = [[0.5, 1.0]]
    report = quick(policy, None, shapes=[*TWO, unseen], episodes=1)
    assert report.trained_shapes == tuple(TWO) and report.decoder_shapes == (TWO[1],)
    assert "decoder trained on 2 of these 3 bodies; the decoder alone saw 1" in str(report)
    assert [body["trained_on"] for body in report.to_dict()["bodies"]] == [True, True, False]
    bare = quick(lambda batch: np.zeros((len(batch), 24)), shapes=[TWO[0], unseen], episodes=1, skills="universal")
    assert [body["trained_on"] for body in bare.to_dict()["bodies"]] == [True, None]
