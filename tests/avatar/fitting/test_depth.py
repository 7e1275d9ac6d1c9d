"""Depth images and rooms. Frames are drawn here by a z-buffer of points, which shares nothing with the fit."""

from pathlib import Path

import igl
import numpy as np
import pytest
import trimesh
from PIL import Image
from pypcd4 import Encoding, PointCloud
from scipy.spatial.transform import Rotation

import avatar
from avatar.cli import main
from avatar.fitting.fit import shipped
from avatar.fitting.inputs.depth_camera import origin_camera
from avatar.fitting.inputs.room import find_room
from avatar.fitting.solver.limits import ANATOMICAL
from avatar.skeleton import forward_kinematics

INTRINSICS = (260.0, 260.0, 159.5, 119.5)
TO_CAMERA = np.array([1, -1, -1])  # from Y up, for a camera at the origin that looks along -Z
FLOOR = -1.3
HEIGHT, WEIGHT = 1.708, 69.2  # of the average body


@pytest.fixture(scope="module")
def skin():
    return shipped().skin(spacing=0.015)


def walking_mesh(skin, x, z, heading, clothes=0.013):
    """Someone in mid-stride, whose clothes are creased, and their joints."""
    pose = np.zeros((24, 3))
    pose[0, 1], pose[[1, 2, 4, 5], 0], pose[[16, 17], 2] = heading, (-0.25, 0.15, 0.2, 0.1), (-1.25, 1.25)
    pose[[18, 19], 1] = -0.4, 0.4
    rest = skin.vertices
    covered = (rest[:, 1] < 0.53) & (np.abs(rest[:, 0]) < 0.62)
    mesh = skin.posed(pose)
    mesh.vertices = mesh.vertices + (clothes * covered * (1 + 0.4 * np.sin(50 * rest.sum(axis=1))))[:, None] * (
        mesh.vertex_normals
    )
    place = np.array([x, FLOOR - mesh.bounds[0, 1], -z])
    mesh.vertices = (mesh.vertices + place) * TO_CAMERA
    return mesh, forward_kinematics(skin.joints, pose, place)[0] * TO_CAMERA


def walker(*arguments):
    """The same, with points on the mesh."""
    mesh, joints = walking_mesh(*arguments)
    return trimesh.sample.sample_surface(mesh, 120_000, seed=0)[0], joints


def depth_image(*things, step=0.003):
    """In millimetres, before a floor and a wall, with inverse depths in steps as a Kinect's are."""
    rows = (np.arange(240) - INTRINSICS[3]) / INTRINSICS[1]
    depth = np.tile(np.minimum(-FLOOR / rows.clip(1e-9), 5)[:, None], 320)
    for points in things:
        pixels = (points[:, :2] / points[:, 2:] * INTRINSICS[:2] + INTRINSICS[2:]).round().astype(int)
        inside = ((pixels >= 0) & (pixels < (320, 240))).all(axis=1)
        np.minimum.at(depth, tuple(pixels[inside, ::-1].T), points[inside, 2])
    return (1000 / (step * np.round(1 / depth / step))).round().astype(np.uint16)


def errors(fit, truth):
    assert fit.success, fit.reason
    found = fit.unit * fit.to_scan(shipped().joints(fit.shape, fit.pose, fit.translation))
    return np.linalg.norm(found - truth, axis=1)


def test_clothes_and_the_frames_edge_neither_fatten_nor_shorten(skin):
    points, joints = walker(skin, 0.2, 2.0, 2.7)
    fit = avatar.fit(depth_image(points), intrinsics=INTRINSICS)
    assert errors(fit, joints)[fit.seen].mean() < 0.03 and fit.clothed and fit.unit == pytest.approx(0.001)
    assert fit.seen[[0, 4, 5, 15]].all() and not fit.seen[[7, 8, 10, 11]].any()
    assert fit.height.low < HEIGHT < fit.height.high and fit.weight.low < WEIGHT < fit.weight.high < 90
    assert np.allclose(fit.pose[1:].ravel(), fit.pose[1:].ravel().clip(ANATOMICAL.lower, ANATOMICAL.upper))
    np.testing.assert_allclose(fit.transform[:3, 1], [0, -1000, 0], atol=1e-6)


def test_a_clean_image_of_bare_skin_is_not_given_clothes(skin):
    """Rays through the pixels' centres draw this image, since a z-buffer of points widens a body by half a pixel."""
    mesh, joints = walking_mesh(skin, 0, 3, 0.3, clothes=0)
    rows, columns = np.indices((240, 320)).reshape(2, -1)
    rays = np.column_stack([(np.column_stack([columns, rows]) - INTRINSICS[2:]) / INTRINSICS[:2], np.ones(len(rows))])
    tree, arrays = igl.AABB(), (np.array(mesh.vertices), np.array(mesh.faces))
    tree.init(*arrays)
    faces, depths, _ = tree.intersect_ray_first(*arrays, np.zeros_like(rays), rays)
    image = np.where(faces >= 0, depths, depth_image(step=1e-5).ravel() / 1000).reshape(240, 320)
    fit = avatar.fit(image, intrinsics=INTRINSICS)
    assert errors(fit, joints).mean() < 0.02 and not fit.clothed and fit.seen.all()
    assert fit.weight.value == pytest.approx(WEIGHT, rel=0.05) and fit.weight.low < WEIGHT < fit.weight.high


def test_the_command_fits_people_who_touch_and_a_box_picks_one(skin, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (near, near_joints), (far, far_joints) = walker(skin, -0.25, 2.9, 0), walker(skin, 0.3, 3.0, 3.1)
    Image.fromarray(depth_image(near, far)).save("room.png")
    main(["fit", "room.png", "--intrinsics", *map(str, INTRINSICS), "--all", "--no-picture"])
    assert capsys.readouterr().out.count(" kg (") == 2
    fits = sorted((avatar.load_fit(f"room.{number}.fit.json") for number in (1, 2)), key=lambda fit: fit.translation[0])
    assert errors(fits[0], near_joints).mean() < 0.04 and errors(fits[1], far_joints).mean() < 0.04
    picked = avatar.fit("room.png", intrinsics=INTRINSICS, box=(160, 70, 220, 240))
    assert errors(picked, far_joints).mean() < 0.04
    assert not avatar.fit("room.png", intrinsics=INTRINSICS, box=(250, 70, 310, 240)).success


def test_a_refusal_names_its_cause_and_draws_the_scan(skin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = walker(skin, 0, 3, 0)[0]
    Image.fromarray(depth_image()).save("empty.png")
    Image.fromarray(5 * depth_image(points)).save("fifths.png")
    Path("fifths.fit.json").write_text("earlier")
    for name, cause, picture in (("empty", "no person", "fit"), ("fifths", "unit", "refused")):
        with pytest.raises(SystemExit, match=cause):
            main(["fit", f"{name}.png", "--intrinsics", *map(str, INTRINSICS), "-o", f"{name}.fit.json"])
        assert np.asarray(Image.open(f"{name}.{picture}.png")).std() > 10
    assert not Path("empty.fit.json").exists() and Path("fifths.fit.json").read_text() == "earlier"
    assert avatar.fit_people("empty.png", intrinsics=INTRINSICS) == []
    assert "upper body" in avatar.fit(depth_image(points)[:155], intrinsics=INTRINSICS).reason


def test_a_folder_of_depth_images_is_tracked_past_a_neighbour(skin, tmp_path):
    neighbour, truth = walker(skin, 0.65, 2.9, 3)[0], []
    for frame in range(5):
        points, joints = walker(skin, 0.03 * frame, 3 - 0.03 * frame, 0.4 + 0.05 * frame)
        Image.fromarray(depth_image(neighbour, *[points][: frame != 2])).save(tmp_path / f"{frame}.png")
        truth.append(joints)
    track = avatar.track(tmp_path, intrinsics=INTRINSICS, box=(130, 70, 190, 240))
    assert track.lost.tolist() == [False, False, True, False, False]
    assert np.linalg.norm(track.fit().to_scan(track.motion.joints()) / 1000 - truth, axis=2).mean() < 0.03
    assert track.weight.low < WEIGHT < track.weight.high


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_pcd_files(encoding, tmp_path, fuzz):
    points = np.random.default_rng(0).integers(9, size=(300, 3)).astype(np.float32)
    PointCloud.from_xyz_points(points).save(path := tmp_path / "cloud.pcd", encoding)
    np.testing.assert_array_equal(np.sort(avatar.read_scan(path).points, axis=0), np.sort(points, axis=0))
    fuzz(path, "text" if encoding == Encoding.ASCII else "bytes", lambda: avatar.read_scan(path))
    path.write_bytes(path.read_bytes()[:-120])
    with pytest.raises(ValueError, match=r"cloud\.pcd"):
        avatar.read_scan(path)


def test_depth_images_that_are_mutated_or_are_none(tmp_path, fuzz):
    Image.fromarray(depth_image()).save(path := tmp_path / "depth.png")
    fuzz(path, "bytes", lambda: avatar.read_scan(path, 100, intrinsics=INTRINSICS))
    for intrinsics, message in [(None, "needs its camera's"), ((1, 2), "four numbers"), ((525, 525, 640, 360), "suit")]:
        with pytest.raises(ValueError, match=message):
            avatar.read_scan(path, intrinsics=intrinsics)
    Image.new("L", (320, 240)).save(path)
    with pytest.raises(ValueError, match="16 bits"):
        avatar.read_scan(path, intrinsics=INTRINSICS)
    with pytest.raises(ValueError, match="no pixels"):
        avatar.fit(np.eye(3), box=(0, 0, 9, 9))


def test_the_camera_is_found_from_a_grid_anywhere_and_from_loose_points_at_the_origin(skin):
    depth = depth_image(points := walker(skin, 0, 3, 0)[0]) / 1000
    rays = np.dstack([(np.indices((240, 320))[::-1].transpose(1, 2, 0) - INTRINSICS[2:]) / 260, np.ones((240, 320))])
    turn, place = Rotation.from_rotvec([1, 2, 0.5]), np.array([4, -2, 9])
    scan = avatar.read_scan((depth[..., None] * rays) @ turn.as_matrix().T + place)
    np.testing.assert_allclose(scan.camera.position, place, atol=1e-3)
    np.testing.assert_allclose(scan.camera.up, turn.apply([0, -1, 0]), atol=1e-3)
    loose = turn.inv().apply(scan.points - place) * TO_CAMERA
    np.testing.assert_allclose(find_room(loose, None, None).floor[:4], [0, 1, 0, -FLOOR], atol=0.01)
    assert origin_camera(points) is None  # they are all round the body


def test_real_frames(data_folder):
    fits = avatar.fit_people(data_folder / "sensors/five_people.pcd")
    assert len(fits) == 5
    for fit in fits:
        axes = fit.transform[:3, :3] @ Rotation.from_rotvec(fit.pose[0]).as_matrix()
        assert axes[1, 1] < -0.9 and axes[2, 2] > 0.7 and 18 < fit.weight.value / fit.height.value**2 < 30
    assert avatar.fit(data_folder / "sensors/office1.pcd").reason.startswith("no person")
