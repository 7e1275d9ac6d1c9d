"""`shapegym play --web`: the live character, and its page in Chromium."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from shapegym import LINKS, BodyShape, load_policy
from shapegym.envs.policy import shipped_policies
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
