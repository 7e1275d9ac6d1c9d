"""Steer's commands and its rule for success, on bodies that are carried along a scripted path."""

import numpy as np
from scipy.spatial.transform import Rotation

from shapegym import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.tasks.steer import Steer

SHAPES = [BodyShape(0.5, 1), BodyShape(), BodyShape(2, 1)]
K = np.array([0.5, 1, 2**0.5])


def started(count, **options):
    episodes = Episodes(Steer, count, shapes=SHAPES, threads=1, **options)
    episodes.seed(range(count))
    episodes.reset()
    return episodes, np.resize(K, count)


def angle(vectors):
    return np.arctan2(vectors[..., 1], vectors[..., 0])


def test_commands_span_the_speeds_and_face_their_way_only_when_fast():
    episodes, k = started(300)
    velocity, facing = episodes.sim.memory["velocity"], episodes.sim.memory["facing"]
    speed, turn = np.linalg.norm(velocity, axis=1) / k, np.cos(angle(velocity) - angle(facing))
    assert episodes.length == 360 and not velocity[:, 2].any()
    for body in range(3):
        assert speed[body::3].min() < 0.15 and 3.35 < speed[body::3].max() <= 3.5
    assert np.histogram(angle(velocity), 8, (-np.pi, np.pi))[0].min() > 20
    assert np.allclose(turn[speed > 1.2], 1) and abs(turn[speed <= 1.2].mean()) < 0.2


def test_success_is_judged_on_the_means_over_each_commands_last_second():
    count, random = 48, np.random.default_rng(0)
    episodes, k = started(count)
    sim, rows = episodes.sim, np.arange(count)
    qpos = sim.qpos.copy()
    qpos[:, 2] += 0.1
    slips = random.uniform(0.2, 0.45, (3, count)) * k * np.exp(1j * random.uniform(0, 7, (3, count)))
    turns = np.radians(random.uniform(-34, 34, (3, count)))
    path, commands = [qpos.copy()], []

    def carry(*_):
        step, memory = len(path) - 1, sim.memory
        commands.append(np.array([memory["velocity"], memory["facing"]]))
        # Far off before the last second, and swaying beyond both tolerances within it.
        off = 5 * (step % 120 < 90) + np.sin(step * np.pi / 5)
        slip = slips[step // 120] + off
        qpos[:, :2] += (memory["velocity"][:, :2] + np.column_stack([slip.real, slip.imag])) / 30
        yaw = angle(memory["facing"]) + turns[step // 120] + 0.7 * off
        qpos[:, 3:7] = Rotation.from_euler("ZY", np.column_stack([yaw, 0 * yaw + 0.3])).as_quat(scalar_first=True)
        sim.place(rows, qpos)
        path.append(qpos.copy())
        return np.zeros(count, dtype=bool)

    sim.step = carry
    steps = [episodes.step(np.zeros((count, 28)), observe=False) for _ in range(360)]
    commands, path = np.array(commands), np.array(path)
    assert np.flatnonzero(np.diff(commands, axis=0).any(axis=(1, 2, 3))).tolist() == [119, 239]
    near, aligned = [], []
    for end in (120, 240, 360):
        velocity, facing = commands[end - 1]
        near.append(np.linalg.norm(path[end, :, :3] - path[end - 30, :, :3] - velocity, axis=1) <= 0.4 * k)
        yaws = Rotation.from_quat(path[end - 29 : end + 1, :, 3:7].reshape(-1, 4), scalar_first=True).as_euler("ZYX")
        mean = np.angle(np.exp(1j * yaws[:, 0]).reshape(30, -1).mean(axis=0))
        aligned.append(np.cos(mean - angle(facing)) >= np.cos(np.radians(30)))
    near, aligned = np.all(near, axis=0), np.all(aligned, axis=0)
    assert min((near & aligned).sum(), (near & ~aligned).sum(), (~near & aligned).sum()) >= 4
    np.testing.assert_array_equal(steps[-1].success, near & aligned)
    assert steps[-1].truncated.all() and not any(step.success.any() or step.truncated.any() for step in steps[:-1])


def test_a_fall_fails_and_so_does_an_episode_too_short_for_one_command():
    episodes, _ = started(1, episode_seconds=1)
    steps = [episodes.step(np.zeros((1, 28))) for _ in range(30)]
    assert steps[-1].truncated[0] and not steps[-1].success[0]
    episodes.reset()
    episodes.sim.place(np.array([0]), np.array([[0, 0, 0.05, 0.5**0.5, 0, 0.5**0.5, 0, *np.zeros(28)]]))
    step = episodes.step(np.zeros((1, 28)))
    assert step.terminated[0] and not step.success[0]
