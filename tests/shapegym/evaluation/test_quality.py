import mujoco
import numpy as np
import pytest

import avatar
import shapegym
from shapegym import BodyShape
from shapegym.evaluation.captured import captured_jerk, travelling_jerk
from shapegym.evaluation.quality import MotionMeter
from shapegym.evaluation.rollout import finish_episodes, start_episodes
from shapegym.playback.take import posed
from shapegym.tasks.location import Location


def slowest_contacts(model, data):
    """From MuJoCo's own contact list and Jacobians."""
    speeds = {}
    for contact in data.contact:
        first, second = model.geom_bodyid[contact.geom]
        if first == 0 and model.body(second).name.endswith("foot"):
            jacobian = np.zeros((3, model.nv))
            mujoco.mj_jac(model, data, jacobian, None, contact.pos, second)
            speeds.setdefault(second, []).append(np.linalg.norm((jacobian @ data.qvel)[:2]))
    return [min(each) for each in speeds.values()]


def test_measures_match_their_definitions_computed_from_plain_mujoco():
    random = np.random.default_rng(0)

    def stumble(observation):
        return random.normal(0, 0.12, (len(observation), 28))

    shapes = [BodyShape(), BodyShape(2, 0.5), BodyShape(0.5, 1.5)]
    batch = start_episodes(stumble, "location", [(shape, 0) for shape in shapes], 0)
    meter = MotionMeter(batch.sim, ["walking"])
    links = [[each.copy()] for each in batch.sim.state().link_position]
    slips = [[] for _ in shapes]

    def watch(rows):
        meter(rows)
        for row in np.arange(3)[rows]:
            model = batch.sim.bodies[row].model
            data = mujoco.MjData(model)
            data.qpos, data.qvel = batch.sim.qpos[row], batch.sim.qvel[row]
            mujoco.mj_forward(model, data)
            links[row].append(data.xpos[1:].copy())
            slips[row].append(slowest_contacts(model, data))

    finish_episodes(stumble, batch, watch)
    results = meter.results()
    assert len(set(batch.clock)) > 1
    for row, positions in enumerate(map(np.array, links)):
        jerk = np.linalg.norm(np.diff(positions, 3, axis=0), axis=2).mean(axis=1) * 30**3
        walking = np.linalg.norm(np.diff(positions[:, 0, :2], axis=0), axis=1) * 30 > 0.3
        assert 3 < walking.sum() < len(walking)
        skating = [speed for step in np.flatnonzero(walking) for speed in slips[row][step]]
        posture = positions[1:, 0, 2][walking] / batch.sim.bodies[row].sizes.pelvis_height
        assert results["final_jerk"][row] == pytest.approx(jerk[-30:].mean())
        assert results["walking_jerk"][row] == pytest.approx(jerk[walking[2:]].mean())
        assert results["skating"][row] == pytest.approx(np.mean(skating))
        assert results["posture"][row] == pytest.approx(posture.mean())


def test_jerk_of_a_cubic_path_is_its_third_derivative():
    time = np.arange(20) / 30
    clip = np.zeros((20, 35))
    clip[:, 0], clip[:, 3] = time + 5 * time**3, 1
    assert travelling_jerk(BodyShape(), [clip]) == pytest.approx(30)


def test_captured_reference_covers_the_grid_and_nothing_outside():
    assert all(40 < captured_jerk(shape) < 350 for shape in shapegym.BODY_SHAPES)
    short, between, long = (captured_jerk(BodyShape(legs)) for legs in (1, 1.1, 1.25))
    assert short < between < long
    assert np.isnan(captured_jerk(BodyShape(2.5)))
    assert np.isnan(captured_jerk(BodyShape(1, 0.4)))


def test_steps_are_walking_or_running_by_their_speed():
    (take,) = posed(avatar.read_motion("run"), [BodyShape()])
    qpos = take.qpos[:30].copy()
    qpos[:, 0], qpos[:, 1] = np.cumsum(np.repeat([1.5, 2.2, 2.8], 10)) / 30, 0
    qpos[:, 2] += np.resize([-0.3, 0.5, 0.5], 30)
    sim = start_episodes(None, "steer", [(BodyShape(), 0)], 0).sim
    sim.place(np.array([0]), qpos[:1])
    meter, links = MotionMeter(sim, ("walking", "running")), [sim.state().link_position[0].copy()]
    for pose in qpos[1:]:
        sim.place(np.array([0]), pose[None])
        meter(slice(None))
        links.append(sim.state().link_position[0].copy())
    results = {name: values[0] for name, values in meter.results().items()}
    jerk = np.linalg.norm(np.diff(links, 3, axis=0), axis=2).mean(axis=1) * 30**3  # from the third step on
    elbows = [7 + shapegym.JOINT_NAMES.index(f"{side}_elbow") for side in ("left", "right")]
    assert results["walking_jerk"] == pytest.approx(jerk[:7].mean())
    assert results["running_jerk"] == pytest.approx(jerk[17:].mean())
    assert results["flight"] == pytest.approx(0.7)
    assert results["elbow_bend"] == pytest.approx(np.degrees(qpos[20:, elbows]).mean())
    assert 2 < captured_jerk(BodyShape(), "running") / captured_jerk(BodyShape()) < 3


class Undeclared(Location):
    gaits = ends_at_rest = None


shapegym.register_task("Undeclared-v0", Undeclared)


@pytest.mark.parametrize(("seconds", "at_rest"), [(3, False), (10, True)])
def test_a_task_that_declares_nothing_is_measured_by_what_the_body_does(seconds, at_rest):
    options = {"shapes": "base", "episodes": 4, "episode_seconds": seconds, "threads": 1}
    own, declared = (shapegym.evaluate("location", task, **options) for task in ("Undeclared-v0", "location"))
    assert (
        list(own.by_body) == ["success", "walking_jerk", "jerk_ratio", "skating", "posture"] + ["final_jerk"] * at_rest
    )
    assert own.mean("skating") == declared.mean("skating") and "final_jerk" in declared.by_body
