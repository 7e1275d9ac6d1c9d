"""The two tasks of a skill run, on bodies that are put on their clips or a known way off them."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import avatar
from shapegym.body.anatomy import ACTION_SCALE, STANDING_POSE, TORSO
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.policies.skills import HOLD, follower_blocks
from shapegym.tasks.draws import Noise
from shapegym.training.networks import block_slices
from shapegym.training.skills.layouts import tracker_layout
from shapegym.training.skills.playlist import KINDS
from shapegym.training.skills.random_latents import RandomLatents, random_latents_layout
from shapegym.training.skills.starts import Starts
from shapegym.training.skills.tracking import Tracking

COUNT = 40
ROWS = np.arange(COUNT)


@pytest.fixture(scope="module")
def starts():
    clips = [avatar.read_motion("walk").trim(0, 4), avatar.read_motion("get-up").trim(0.2, 2.8)]
    return Starts([BodyShape()] * COUNT, clips, (0,))


def begin(task, **options):
    episodes = Episodes(task, COUNT, shapes=BodyShape(), threads=1, **options)
    episodes.seed(range(COUNT))
    episodes.reset()
    return episodes


def frame_of(starts, kind, offset):
    return starts.playlist.first[list(starts.playlist.kind).index(KINDS.index(kind))] + offset


def arrive(starts, frame, *, shift=(0, 0, 0), yaw=0.0, bend=0.0, steps=HOLD, **memory):
    """The task, and its state after a step along the clip to `frame` by bodies that are off it as given."""
    episodes, reference = begin(Tracking(starts)), starts.playlist.reference
    sim, task, links = episodes.sim, episodes.task, []
    for qpos in reference.qpos[frame - 1 : frame + 1].astype(float):
        turned = Rotation.from_euler("z", yaw) * Rotation.from_quat(qpos[3:7], scalar_first=True)
        moved = np.hstack([qpos[:3] + shift, turned.as_quat(scalar_first=True), qpos[7:] + bend])
        sim.place(ROWS, np.tile(moved, (COUNT, 1)))
        links.append(sim.state().link_position.copy())
    for name, value in {**task.memory, "frame": frame - 1, "links": links[0], **memory}.items():
        sim.memory[name][:] = value
    sim.steps[:] = steps
    state = sim.state()
    new = task.advance(state, Noise(ROWS.astype(np.uint64), state.steps))
    return task, replace(state, memory={**state.memory, **new})


def terms_at(starts, **off):
    task, state = arrive(starts, frame_of(starts, "move", 50), **off)
    return {name: term[0] for name, term in task.reward_terms(state).items()}


@pytest.mark.parametrize(
    "off, expected",
    [
        ({}, {}),
        ({"shift": (0.1, -0.1, 0)}, {"ground_position": 1 / 2}),
        ({"shift": (0, 0, 0.04)}, {"trunk_height": 1 / 2, "foot_height": 1 / 5}),
        ({"correction": 0.3}, {"smoothness": 1 / 5}),
    ],
)
def test_an_error_costs_only_its_own_reward_terms(starts, off, expected):
    terms = terms_at(starts, **off)
    assert terms.pop("foot_slip") > 0.8  # the clip's own feet are not quite still
    assert terms == pytest.approx(dict.fromkeys(terms, 1.0) | expected, abs=0.01)


def test_a_wrong_pose_heading_or_velocity_is_seen(starts):
    bent, turned = terms_at(starts, bend=0.17), terms_at(starts, yaw=0.3)
    assert bent["joint_angles"] == pytest.approx(0.5) and bent["pose"] < 0.5 and bent["orientation"] > 0.999
    # Two rotations that are an angle a apart differ by 4 (1 - cos a) in the sum of their nine squares.
    assert turned["orientation"] == pytest.approx(1 / (1 + 4 * (1 - np.cos(0.3)) / 9 / 0.1**2), abs=1e-4)
    reference, before = starts.playlist.reference, frame_of(starts, "move", 49)
    links = reference.links[before] + reference.qpos[before, :3]
    assert terms_at(starts, links=links - 0.2 / 30)["link_velocity"] == pytest.approx(0.5, abs=0.01)


def test_only_feet_that_stand_on_the_ground_can_slip(starts):
    reference, before = starts.playlist.reference, frame_of(starts, "reach", 9)
    links = reference.links[before] + reference.qpos[before, :3] - np.array([0.15, 0.15, 0]) / 30
    for height, expected in ((-0.01, 0.5), (0.1, 1.0)):
        task, state = arrive(starts, before + 1, shift=(0, 0, height), links=links)
        assert task.reward_terms(state)["foot_slip"][0] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    "kind, off, fails",
    [
        ("move", {"shift": (0.5, 0, 0)}, False),
        ("move", {"shift": (0.6, 0, 0)}, True),
        ("move", {"shift": (0.6, 0, 0), "steps": HOLD + 1}, False),
        ("move", {"shift": (0.6, 0, 0), "grace": 2}, False),
        ("move", {"shift": (0, 0, 0.2)}, False),
        ("move", {"shift": (0, 0, 0.26)}, True),
        ("move", {"yaw": 0.8}, False),
        ("move", {"yaw": np.pi}, True),
        ("move", {"bend": 0.9}, True),
        ("rise", {"shift": (0.7, 0, -0.02)}, False),
        ("rise", {"shift": (0.9, 0, 0)}, True),
    ],
)
def test_an_episode_fails_when_it_is_far_off_at_the_end_of_a_skill_step(starts, kind, off, fails):
    task, state = arrive(starts, frame_of(starts, kind, 10), **off)
    assert (task.failed(state) == fails).all()


@pytest.mark.parametrize("kind, steps, over", [("move", 205, False), ("move", 210, True), ("rise", 210, False)])
def test_an_episode_ends_after_seven_seconds_unless_it_is_getting_up(starts, kind, steps, over):
    task, state = arrive(starts, frame_of(starts, kind, 10), steps=steps)
    assert (task.finished(state) == over).all()


def test_at_a_segments_end_the_next_is_laid_where_the_body_is(starts):
    playlist = starts.playlist
    last = playlist.last[playlist.segment[frame_of(starts, "move", 0)]]
    task, state = arrive(starts, last, shift=(3, -2, 0), yaw=2.0, grace=9)
    frames = state.memory["frame"]
    assert (playlist.segment[frames] != playlist.segment[last]).all() and (state.memory["left_frame"] == last).all()
    ahead = task.observe(state)
    assert np.abs(ahead["next_position"]).max() < 0.3 and ahead["next_forward"][:, 0].min() > 0.7


def test_it_observes_what_the_encoder_will_wherever_the_clip_is_laid(starts):
    episodes = begin(Tracking(starts))
    sim, memory = episodes.sim, episodes.sim.memory
    seen = episodes.observation()
    assert seen.shape[1] == sum(tracker_layout().values()) and memory["from_fall"].any()
    place = np.vecdot(memory["turn"], sim.state().pelvis_position[:, None]) + memory["shift"]
    sim.carry(ROWS, place[:, :2], Rotation.from_matrix(memory["turn"]).as_rotvec()[:, 2])
    blocks = follower_blocks(sim.state(), starts.playlist.reference, memory["frame"])
    np.testing.assert_allclose(seen[:, :-1], np.hstack(list(blocks.values())), atol=1e-4)


def test_only_bodies_that_get_up_are_lifted_and_failures_raise_the_lift(starts):
    task = Tracking(starts)
    task.lift[:], task.most_lift = 0.3, 0.45
    episodes = begin(task)
    (push,) = task.pushes(episodes.sim.state())
    assert push.link == TORSO and push.acceleration.max() == pytest.approx(-0.3 * mujoco.MjOption().gravity[2])
    assert np.array_equal(push.acceleration[:, 2] > 0, starts.playlist.rising[episodes.sim.memory["frame"]])
    falls, failures = episodes.sim.memory["from_fall"].sum(), 0
    for _ in range(150):
        step = episodes.step(np.zeros((COUNT, 28)), observe=False)
        failures += task.record(episodes.sim.state(), step)["fall"]
        episodes.resume()
        episodes.sim.memory["frame"][episodes.sim.memory["lost"]] = 0
    assert failures == falls and task.lift == pytest.approx(min(0.45, 0.3 + 0.02 * falls))


def test_random_latents_are_held_on_the_sphere_while_the_motion_scrolls(starts):
    episodes, blocks = begin(RandomLatents(starts, 6)), block_slices(random_latents_layout(6))
    before, hold = episodes.observation(), episodes.sim.memory["hold"]
    hold[:] = ROWS % 2 + 1
    after = episodes.step((episodes.sim.state().angles - STANDING_POSE) / ACTION_SCALE).observation
    latents, motions = ([seen[:, blocks[name]] for seen in (before, after)] for name in ("latent", "motion"))
    np.testing.assert_allclose(np.linalg.norm(latents, axis=2), 1, atol=1e-6)
    assert np.array_equal((latents[0] == latents[1]).all(axis=1), ROWS % 2)
    earlier, later = (motion.reshape(COUNT, 10, -1) for motion in motions)
    assert np.array_equal(earlier[:, 1:], later[:, :-1])
    np.testing.assert_allclose(later[:, -1, -28:], episodes.sim.state().angles, atol=1e-6)


def test_under_random_latents_a_body_that_begins_on_the_ground_has_seven_seconds_to_get_up(starts):
    episodes = begin(RandomLatents(starts, 6))
    lying = np.flatnonzero(episodes.sim.state().relative_height < 0.25)[:3]
    ends = [episodes.step(np.zeros((3, 28)), lying, observe=False).terminated for _ in range(211)]
    assert not np.any(ends[:-1]) and ends[-1].all()
