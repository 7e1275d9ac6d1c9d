"""Terrain and props, against geometry, mechanics and MuJoCo's own contact list."""

from dataclasses import replace

import gymnasium as gym
import mujoco
import numpy as np
import pytest

import shapegym
from shapegym import LINKS, BodyShape, Dynamics
from shapegym.cli import main
from shapegym.envs.episodes import Episodes
from shapegym.playback.live import Live
from shapegym.playback.take import record, side_by_side
from shapegym.render.scenery import surfaces
from shapegym.tasks.getup import GetUp
from shapegym.tasks.location import Location

GEOM, SLOPE = mujoco.mjtGeom, np.radians(10)


def plateau(self, spec, body):
    spec.worldbody.add_geom(type=GEOM.mjGEOM_BOX, size=[20, 20, 1.5 * body.legs], rgba=[0, 1, 0, 1])


class Raised(Location):
    scene = plateau


class Yard(Location):
    def scene(self, spec, body):
        add = spec.worldbody.add_geom
        add(type=GEOM.mjGEOM_BOX, size=[2, 2, 0.5], pos=[10, 0, 0], euler=[0, -np.degrees(SLOPE), 0])
        add(type=GEOM.mjGEOM_SPHERE, size=[1, 0, 0], pos=[0, 10, 0])
        spec.add_hfield(name="ramp", nrow=2, ncol=3, size=[1, 1, 0.6, 0.1], userdata=[0, 0, 0, 1, 1, 1])
        add(type=GEOM.mjGEOM_HFIELD, hfieldname="ramp", pos=[-10, 0, 0])
        spec.add_mesh(name="pyramid", uservert=[1, 1, 0, 1, -1, 0, -1, 1, 0, -1, -1, 0, 0, 0, 1])
        add(type=GEOM.mjGEOM_MESH, meshname="pyramid", pos=[0, -10, 0])
        add(type=GEOM.mjGEOM_CYLINDER, size=[1, 1, 0], pos=[5, 5, 0], contype=0, conaffinity=0)  # only for show
        crate = spec.worldbody.add_body(name="crate", pos=[0, 2, 0.2])
        crate.add_freejoint()
        crate.add_geom(type=GEOM.mjGEOM_BOX, size=[0.2] * 3, mass=body.mass / 5, rgba=[1, 0, 0, 1])


shapegym.register_task("Raised-v0", Raised)
shapegym.register_task("Yard-v0", Yard)


def started(task, count=1, **options):
    episodes = Episodes(task, count, **{"shapes": "base", "threads": 1} | options)
    episodes.seed(range(count))
    episodes.reset()
    return episodes


def dropping(pose):
    class Dropping(Yard):
        def start(self, body, random):
            return replace(super().start(body, random), props={"crate": np.array([pose])})

    return Dropping


def test_the_grounds_height_is_the_terrains_top():
    expected = {
        (0, 0): 0,
        (0, 2): 0,  # a prop is not ground
        (5, 5): 0,
        (11, 1): 0.5 / np.cos(SLOPE) + np.tan(SLOPE),
        (0.6, 10): 0.8,
        (-10.3, 0.5): 0.45,
        (0.25, -10): 0.75,
    }
    heights = started(Yard, 2).sim.state().ground_height(np.array([list(expected)] * 2))
    np.testing.assert_allclose(heights, [list(expected.values())] * 2, atol=2e-4)
    assert not started(Location).sim.state().ground_height(np.ones((1, 4, 3))).any()
    with pytest.raises(ValueError, match="a row an episode"):
        started(Yard).sim.state().ground_height(np.ones((5, 2)))


@pytest.mark.parametrize("task", [GetUp, Location])
def test_on_a_plateau_all_is_as_on_the_floor(task):
    high, low = (started(each, 4, shapes="corners") for each in (type("High", (task,), {"scene": plateau}), task))
    state = high.sim.state()
    np.testing.assert_allclose(state.qpos[:, 2] - state.height, 1.5 * state.body.legs)
    if task is GetUp:  # falls are chaotic
        assert state.fallen.all() and state.relative_height.max() < 0.6
        return
    for _ in range(6):
        ours, theirs = high.step(np.zeros((4, 28))), low.step(np.zeros((4, 28)))
    assert high.sim.state().standing.all()
    np.testing.assert_allclose(high.sim.state().link_heights, low.sim.state().link_position[..., 2], atol=0.005)
    np.testing.assert_allclose(ours.reward, theirs.reward, atol=0.05)


def test_a_shipped_policy_walks_on_a_plateau_as_well_as_on_the_floor():
    high, low = (shapegym.evaluate("location", task, shapes="base", episodes=3) for task in ("Raised-v0", "location"))
    assert high.success == 1 and high.mean("posture") == pytest.approx(low.mean("posture"), abs=0.02)
    assert high.mean("skating") < 0.1


def test_a_prop_falls_from_its_start_and_lands():
    episodes = started(dropping([1, 2, 3, 0.6, 0, 0, 0.8]), dynamics=Dynamics(mass=2))
    for _ in range(9):
        episodes.step(np.zeros((1, 28)))
    crate = episodes.sim.state().props["crate"]
    np.testing.assert_allclose(crate.position[0], [1, 2, 3 - 9.81 * 0.3**2 / 2], atol=0.03)
    np.testing.assert_allclose(crate.velocity[0], [0, 0, -9.81 * 0.3], atol=1e-6)
    np.testing.assert_allclose(crate.rotation[0, :, 0], [-0.28, 0.96, 0], atol=1e-9)
    assert not crate.on_ground[0] and episodes.sim.bodies[0].model.body("crate").mass == pytest.approx(10, abs=0.2)
    for _ in range(50):
        episodes.resume()
        episodes.step(np.zeros((1, 28)))
    assert episodes.sim.state().props["crate"].on_ground[0] == 4
    episodes.task.start = Yard().start
    episodes.reset()
    assert episodes.sim.state().props["crate"].position.tolist() == [[0, 2, 0.2]]


def test_contacts_with_a_prop_are_mujocos_and_are_not_falls():
    episodes, seen = started(dropping([0.05, 0, 1.9, 1, 0, 0, 0])), set()
    model = episodes.sim.bodies[0].model
    data = mujoco.MjData(model)
    for _ in range(12):
        episodes.step(np.zeros((1, 28)))
        episodes.sim.read(0, data)
        pairs = [{model.body(body).name for body in pair} for pair in model.geom_bodyid[data.contact.geom]]
        state = episodes.sim.state()
        assert state.props["crate"].touching[0].tolist() == [pairs.count({link, "crate"}) for link in LINKS]
        assert state.touching[0].tolist() == [pairs.count({link, "world"}) for link in LINKS]
        seen |= {link for link in LINKS if {link, "crate"} in pairs}
    assert "head" in seen


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (lambda _, spec, body: spec.worldbody.add_body(), "without a name"),
        (lambda _, spec, body: spec.delete(spec.geom("floor")), "deletes the floor"),
        (lambda _, spec, body: spec.body("head").add_body(name="hat"), "changes the links"),
        (lambda _, spec, body: spec.worldbody.add_geom(), "cannot compile"),
        (lambda _, spec, body: body.legs > 1 and spec.worldbody.add_geom(size=[1, 0, 0]), "other geoms"),
    ],
)
def test_a_scene_that_cannot_work_is_told_why(scene, message):
    with pytest.raises(ValueError, match=message):
        started(type("Mine", (Location,), {"scene": scene}), 4, shapes="corners")


@pytest.mark.parametrize(("env_id", "message"), [("Yard-v0", "Yard has a scene"), ("ShapeTrack-v0", "Track reads")])
def test_mjx_refuses_what_it_cannot_run_by_name(env_id, message):
    with pytest.raises(ValueError, match=message):
        gym.make_vec(env_id, 2, simulator="jax")


def test_the_exported_scene_moves_as_the_environments(tmp_path):
    main(["export", "1.5,1", str(tmp_path / "yard.xml"), "--task", "Yard-v0"])
    model, episodes = (
        mujoco.MjModel.from_xml_path(str(tmp_path / "yard.xml")),
        started(Yard, shapes=[BodyShape(1.5, 1)]),
    )
    data = mujoco.MjData(model)
    data.qpos[:35] = episodes.sim.qpos[0]
    for _ in range(10):
        episodes.step(np.zeros((1, 28)))
        data.ctrl = episodes.sim.target[0]
        mujoco.mj_step(model, data, 2)
    np.testing.assert_allclose(data.qpos, episodes.sim.batch.qpos[0], atol=1e-3)
    np.testing.assert_allclose(model.hfield_data, episodes.sim.bodies[0].model.hfield_data)
    assert model.numeric("shape").data[0] == 1.5 and model.sensor("head_on_crate").dim == 1


def test_what_is_drawn_is_what_is_stood_on():
    scene = started(Yard).sim.scenery(0).scene
    terrain, crate = surfaces(scene)
    triangles = terrain.vertices[terrain.faces]
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    tops = triangles[normals[:, 2] > 0.5 * np.linalg.norm(normals, axis=1)].mean(axis=1)
    tops = tops[np.hypot(*(tops[:, :2] - 5).T) > 1.1]  # but for the cylinder
    assert {tuple(each) for each in np.rint(tops[:, :2] / 10).astype(int)} == {(1, 0), (0, 1), (-1, 0), (0, -1)}
    np.testing.assert_allclose(tops[:, 2], scene.ground_height(tops[:, :2]), atol=0.04)
    assert crate.body == scene.model.body("crate").id and abs(crate.vertices).max() == 0.2


def test_pictures_show_terrain_and_props():
    def share(task, channel):
        env = gym.make(task, render_mode="rgb_array", width=96, height=72)
        env.reset(seed=0)
        picture = env.render().astype(int)
        env.close()
        return np.mean(2 * picture[..., channel] > picture.sum(axis=2) + 60)

    assert share("Raised-v0", 1) > 0.3 and share("Yard-v0", 0) > 0.005 > share("Raised-v0", 0)


def test_takes_side_by_side_carry_their_scenes_along():
    takes = record("location", [BodyShape(), BodyShape(1.5, 1)], "Yard-v0", episode_seconds=1)
    for before, after in zip(takes, side_by_side(takes), strict=True):
        np.testing.assert_allclose([each.positions[1] for each in after.scenery], after.qpos[:, :3], atol=1e-9)
        turned = before.moved(1.0, 3.0, 4.0)
        np.testing.assert_allclose(turned.scenery[-1].positions[1], turned.qpos[-1, :3], atol=1e-9)
    assert after.qpos[0, 1] > 20


def test_the_live_character_gets_up_on_terrain():
    live = Live(shapegym.load_policy("location"), BodyShape(), "Raised-v0")
    assert live.place_goal(np.array([1.0, 1.0, 0.0]))[2] == pytest.approx(1.5) and not live.goal_is_aloft
    live.push(np.pi / 2, 5.0)
    phases = [live.step() or (live.recovering, live.held > 0) for _ in range(450)]
    assert (True, False) in phases and phases[-1] == (False, True) and live.state.qpos[0, 2] > 2.2
