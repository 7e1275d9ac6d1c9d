"""`shapegym play --web`: the live character, and its page in Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import avatar
from shapegym import LINKS, BodyShape, load_policy
from shapegym.cli import main
from shapegym.envs.policy import shipped_policies
from shapegym.motions.clips import resolve_clips
from shapegym.playback.live import Live
from shapegym.playback.looks import skinned, solids
from shapegym.playback.take import record

GOAL_ON_SCREEN = """(() => {
  const { camera, canvas } = window.__viserMutable, goal = node("goal"), frame = canvas.getBoundingClientRect();
  const tip = goal.localToWorld(goal.position.clone().set(0, 0, 0.45)).project(camera);
  return [frame.x + frame.width * (1 + tip.x) / 2, frame.y + frame.height * (1 - tip.y) / 2];
})()"""


def run_until(live, condition, seconds=30):
    for _ in range(30 * seconds):
        live.step()
        if condition():
            return True
    return False


@pytest.mark.parametrize("name", [name for name in shipped_policies() if name.startswith("location/")])
def test_left_alone_it_moves_as_in_an_episode(name):
    (take,), live = record(name, [BodyShape()], seed=3), Live(load_policy(name), BodyShape(), seed=3)
    for _ in range(20):
        live.step()
    np.testing.assert_array_equal(live.state.qpos[0], take.qpos[20])


def test_pushed_over_it_gets_up_and_goes_on_to_its_goal():
    live = Live(load_policy("location"), BodyShape())
    live.push(np.pi / 2, 5.0)
    assert run_until(live, lambda: live.recovering, 3)
    assert live.state.qpos[0, 1] > 0.3
    assert run_until(live, lambda: not live.recovering and live.held >= 30)
    assert np.linalg.norm(live.state.qpos[0, :2] - live.goal[:2]) <= 0.5


def test_reach_walks_to_a_distant_goal_which_outlasts_a_change_of_body():
    live = Live(load_policy("reach"), BodyShape())
    live.place_goal(np.array([4.0, 0.0, 1.0]))
    live.reshape(BodyShape(1.25, 1.0))
    assert live.goal[0] == 4.0 and live.goal[2] > 1.1
    assert run_until(live, lambda: not live.recovering and live.held >= 30)
    assert np.linalg.norm(live.state.link_position[0, LINKS.index("right_hand")] - live.goal) <= 0.15


def test_the_skin_covers_the_solids():
    state = Live(load_policy("getup"), shape := BodyShape(1.5, 0.75)).state
    boxes = []
    for look in (skinned(shape), solids(shape)):
        (positions, rotations), bone = look.bones(state), look.skin.bones[:, 0]
        points = np.einsum("vij,vj->vi", rotations[bone], look.skin.vertices - look.skin.joints[bone]) + positions[bone]
        boxes.append([points.min(axis=0), points.max(axis=0)])
    np.testing.assert_allclose(*boxes, atol=0.12)


def test_the_controls_change_the_scene(open_viewer, page):
    viewer = open_viewer("shapegym", "play", "getup", "--web")
    height = viewer.until("box.max.z - box.min.z")
    viewer.choose("Task", "ShapeReach-v0")
    viewer.drag("Legs", 2 / 3)
    viewer.says("legs 1.5, arms 1,")
    viewer.type("Arms", 1.25)
    viewer.says("legs 1.5, arms 1.25,")
    viewer.until(f"box.max.z - box.min.z > {height + 0.35}")
    red, _, blue, _ = viewer.picture().T
    assert np.mean(red > blue + 15) > 0.005

    viewer.click("Keep going", "checkbox")
    for label, value in (("X (m)", 0.8), ("Y (m)", -0.6), ("Height (m)", 1.5)):
        viewer.type(label, value)
    viewer.until("bone(23).distanceTo({x: 0.8, y: -0.6, z: 1.5}) < 0.2")  # the right hand
    viewer.says("At the goal")
    viewer.click("Run", "checkbox")
    viewer.until("(last => (window.last = node('floor').parent.position.x) === last)(window.last)")
    x, y = viewer.until(GOAL_ON_SCREEN)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x, y + 25)
    page.mouse.up()
    expect(viewer.box("Height (m)")).to_have_value(re.compile(r"^1\.[0-4]"), timeout=60_000)  # dragged down
    viewer.click("Run", "checkbox")

    viewer.type("Speed (m/s)", 2.75)  # much faster, and it turns right over without landing
    viewer.click("Back")
    viewer.until("bone(0).z < 0.5")
    viewer.until("bone(0).z > 1.0")
    viewer.click("Solids", "checkbox")
    viewer.until("body.skeleton.bones.length === 15")


def test_a_placed_goal_outlasts_a_restart_but_not_a_change_of_task():
    live = Live(load_policy("reach/direct"), BodyShape())
    drawn = live.goal
    live.restart()
    assert live.goal[0] != drawn[0]
    live.place_goal(np.array([0.3, -0.5, 0.9]))
    live.restart()
    assert live.goal.tolist() == [0.3, -0.5, 0.9]
    live.switch(load_policy("location/direct"))
    assert live.goal[2] == 0 and np.linalg.norm(live.goal) > 1.9


def test_a_typed_goal_is_taken_as_typed_and_the_page_says_where_it_is(open_viewer, page, tmp_path):
    (tmp_path / "getup").mkdir()  # a folder of the user's does not hide the shipped policies that the page offers
    viewer = open_viewer("shapegym", "play", "reach/direct", "--web")
    viewer.says("The goal is")
    viewer.click("Run", "checkbox")
    viewer.says("Paused")
    typed = {"X (m)": "0.25", "Y (m)": "-0.5", "Height (m)": "0.9"}
    for label, text in typed.items():
        viewer.type(label, text)
    there = "node('goal').position.distanceTo({x: 0.25, y: -0.5, z: 0.9}) < 1e-6"
    viewer.until(there)
    viewer.click("Restart")
    viewer.type("Height (m)", "-1")
    viewer.says("Height must be a number from 0.05 to 10")
    viewer.until(there)
    viewer.type("Height (m)", "0.9")
    assert {label: viewer.box(label).input_value() for label in typed} == typed

    viewer.type("X (m)", "-40")
    page.get_by_role("status").filter(has_text=re.compile(r"^Paused.* (39|40|41)\.\d m away, [a-z ]+\.$")).wait_for()
    viewer.until("node('pointer').visible && Math.abs(node('pointer').quaternion.z) > 0.99")  # half a turn
    viewer.type("X (m)", "-400")
    viewer.says("X must be a number from -100 to 100")
    assert viewer.box("X (m)").input_value() == "-400"


YARD = """import mujoco, shapegym
from shapegym.tasks.location import Location

class Yard(Location):
    def scene(self, spec, body):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[6, 6, 0.3], rgba=[0.2, 0.7, 0.2, 1])
        ball = spec.worldbody.add_body(name="ball", pos=[0, 1, 3])
        ball.add_freejoint()
        ball.add_geom(size=[0.2, 0, 0], rgba=[1, 0, 0, 1])

shapegym.register_task("Yard-v0", Yard)
"""


def test_a_scene_is_shown_and_its_props_move(open_viewer, tmp_path):
    (tmp_path / "yard.py").write_text(YARD)
    viewer = open_viewer("shapegym", "play", "location/direct", "--task", "yard:Yard-v0", "--web")
    viewer.until("Math.abs(node('scenery1')?.position.z - 0.5) < 0.02")  # the ball has landed on the terrain
    viewer.until("Math.abs(node('goal').position.z - 0.3) < 0.001")
    viewer.click("Run", "checkbox")
    red, green, blue, _ = viewer.picture().T
    assert np.mean((green > red + 40) & (green > blue + 40)) > 0.2
    viewer.choose("Task", "ShapeReach-v0")
    viewer.until("!node('scenery0')")


@pytest.fixture(scope="module")
def steering_run(tmp_path_factory):
    """An all but untrained Steer policy, which stands."""
    folder = tmp_path_factory.mktemp("steer")
    tiny = ["--envs", "2", "--horizon", "2", "--samples", "4", "--hidden", "8", "--shapes", "base", "--threads", "1"]
    main(["train", "steer", "--skills", "universal", "--out", str(folder), *tiny])
    return folder


def test_a_command_is_held_through_the_tasks_own_and_scales_with_the_body(steering_run):
    live = Live(load_policy(steering_run), BodyShape())
    live.steer(2.0, np.pi / 2, 0.0)
    for _ in range(125):
        live.step()
    np.testing.assert_allclose(live.arrows, [[0, 1, 0], [0, 0.5, 0]], atol=1e-9)  # too fast to face another way
    live.reshape(BodyShape(0.5, 1))
    live.step()
    np.testing.assert_allclose(live.state.memory["velocity"], [[0, 1, 0]], atol=1e-9)
    live.let_go()
    live.restart()
    assert abs(live.state.memory["velocity"][0, 0]) > 1e-3


def test_a_clip_is_performed_where_the_character_is_and_the_task_carries_on():
    live = Live(load_policy("location"), BodyShape())
    for _ in range(60):
        live.step()
    place, yaw, goal = live.state.qpos[0, :2].copy(), live.yaw(), live.goal.copy()
    live.perform(*resolve_clips("reach"), load_policy("track"))
    assert np.linalg.norm(place) > 0.5 and live.in_charge.env_id == "ShapeTrack-v0"
    np.testing.assert_allclose([*live.state.qpos[0, :2], live.yaw()], [*place, yaw], atol=1e-4)
    assert run_until(live, lambda: live.performance is None, 5) and not live.recovering
    assert np.linalg.norm(live.state.qpos[0, :2] - place) < 1 and (live.goal == goal).all()
    assert run_until(live, lambda: live.held >= 30)


def test_the_page_steers_performs_and_says_what_is_running(open_viewer, page, steering_run, tmp_path):
    avatar.write_motion(avatar.read_motion("crouch"), tmp_path / "<b>mine.bvh")
    (tmp_path / "broken.bvh").write_text("HIERARCHY")
    viewer = open_viewer("shapegym", "play", steering_run, "--web")
    viewer.says(f"Steering: ShapeSteer-v0 by {steering_run / 'policy.onnx'}, on legs 1")
    viewer.paste("Bearing (°)", 90)
    viewer.paste("Travel (m/s)", 3)
    viewer.says("Told to go at 3.0 m/s")
    stick = "window.__viserMutable.nodeRefFromName['/stick']"
    viewer.until(f"{stick}.position.distanceTo({{x: 0, y: 1.5, z: 0}}) < 1e-3")
    viewer.until("Math.abs(node('arrow0').quaternion.z - Math.SQRT1_2) < 1e-3")
    on_its_x_arrow = GOAL_ON_SCREEN.replace('node("goal")', stick).replace("0, 0, 0.45", "0.55, 0, 0")
    x, y = viewer.until(on_its_x_arrow)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 60, y + 30)
    page.mouse.up()
    expect(viewer.box("Bearing (°)")).to_have_value(re.compile(r"^[2-8]\d$"), timeout=60_000)
    viewer.click("Stop")
    viewer.says("Told to go at 0.0 m/s")

    viewer.click("Run", "checkbox")
    viewer.click("kick")
    viewer.says("Paused: kick, 0.0 of")
    page.locator("input[type=file]").set_input_files(tmp_path / "broken.bvh")
    page.get_by_text("That did not work").wait_for()
    page.locator("input[type=file]").set_input_files(tmp_path / "<b>mine.bvh")
    viewer.says("Paused: <b>mine.bvh, 0.0 of")
    viewer.click("Run", "checkbox")
    viewer.says("s, by track/tracker")
    viewer.until("bone(0).z < 0.7")
    viewer.says("ShapeSteer-v0 by")
    page.get_by_role("button", name="<b>mine.bvh").wait_for()


@pytest.mark.parametrize(
    ("words", "clips"), [("kick", ["kick"]), ("track --motions run hop", ["run", "hop"]), ("track", [])]
)
def test_a_motion_or_a_tracker_is_served_beside_a_policy_that_walks(words, clips, monkeypatch):
    served = {}
    monkeypatch.setattr("shapegym.playback.web.serve", lambda policy, *_, **rest: served.update(rest, policy=policy))
    main(["play", *words.split(), "--web"])
    assert served["policy"].env_id == "ShapeLocation-v0" and [clip.name for clip in served["clips"]] == clips
    assert (served["tracker"] is not None) == words.startswith("track")
