import tracemalloc

import numpy as np
import pytest
import trimesh

import avatar

POINTS = np.random.default_rng(0).normal(size=(50, 3)).round(4)


def same_points(scan, expected=POINTS):
    np.testing.assert_allclose(np.sort(scan.points, axis=0), np.sort(expected, axis=0), atol=1e-5)


def lines(separator, decimal="."):
    return [separator.join(f"{value:.4f}".replace(".", decimal) for value in row) for row in POINTS]


TEXTS = {
    "plain": "\n".join(lines(" ")).encode(),
    "windows": "\r\n".join(["x,y,z", *lines(","), "", ""]).encode("utf-8-sig"),
    "pandas": "\n".join([",x,y,z", *(f"{row},{line}" for row, line in enumerate(lines(",")))]).encode(),
    "named columns": "\n".join(["//id Z (m) Y (m) X (m)", *(f"7 {z} {y} {x}" for x, y, z in POINTS)]).encode(),
    "decimal commas": "\n".join(lines(";", ",")).encode(),
    "decimal commas and tabs": "\n".join(lines("\t", ",")).encode(),
    "count, comments and colours": "\n".join(["// scan é", "50", *(f"{line} 9 9 9" for line in lines(" "))]).encode(),
}


@pytest.mark.parametrize("style", TEXTS)
def test_text_as_people_save_it(tmp_path, style):
    (tmp_path / "a.XYZ").write_bytes(TEXTS[style])
    same_points(avatar.read_scan(tmp_path / "a.XYZ"))


@pytest.mark.parametrize("row", ['"1,173.6",5,6,9', "1 173.6,5,6,9", ",5,6,9"])
def test_a_row_whose_columns_would_shift_is_refused(tmp_path, row):
    (tmp_path / "a.xyz").write_text(f"1.5,2,3,9 # a remark\n{row}\n")
    with pytest.raises(ValueError, match="not every row has 4 values"):
        avatar.read_scan(tmp_path / "a.xyz")


def test_another_encoding_is_refused(tmp_path):
    (tmp_path / "a.xyz").write_text("\n".join(lines(" ")), encoding="utf-16")
    with pytest.raises(ValueError, match="UTF-8"):
        avatar.read_scan(tmp_path / "a.xyz")


@pytest.mark.parametrize("text", ["1,2,3\n4,5,6", "1, 2, 3\n4.0, 5, 6", "1 2 3\n4.0 5 6", "1;2;3\n4,0;5;6"])
def test_whole_numbers_in_the_first_row(tmp_path, text):
    (tmp_path / "a.xyz").write_text(text)
    same_points(avatar.read_scan(tmp_path / "a.xyz"), [[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("name", "options"), [("a.ply", {}), ("a.ply", {"encoding": "ascii"}), ("a.obj", {}), ("a.glb", {})]
)
def test_clouds_that_trimesh_wrote(tmp_path, name, options):
    trimesh.PointCloud(POINTS, np.full((50, 4), 200, np.uint8)).export(tmp_path / name, **options)
    same_points(avatar.read_scan(tmp_path / name))


def test_big_endian_ply_with_other_properties_first(tmp_path):
    header = "ply\r\nformat binary_big_endian 1.0\r\nelement vertex 50\r\nproperty uint8 label\r\n"
    header += "".join(f"property double {axis}\r\n" for axis in "zyx") + "element face 0\r\nend_header\r\n"
    rows = np.rec.fromarrays([np.zeros(50), *POINTS.T[::-1]], dtype="u1,>f8,>f8,>f8")
    (tmp_path / "a.ply").write_bytes(header.encode() + rows.tobytes())
    same_points(avatar.read_scan(tmp_path / "a.ply"))
    (tmp_path / "a.ply").write_bytes(header.encode() + rows[:20].tobytes())
    with pytest.raises(ValueError, match="20 of its 50"):
        avatar.read_scan(tmp_path / "a.ply")


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".stl", ".glb"])
def test_meshes_are_sampled_by_area_where_their_nodes_put_them(tmp_path, suffix):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box([1, 1, 8]), transform=trimesh.transformations.translation_matrix([5, 0, 0]))
    (scene if suffix == ".glb" else scene.to_mesh()).export(tmp_path / f"a{suffix}")
    scan = avatar.read_scan(tmp_path / f"a{suffix}", 4000)
    np.testing.assert_allclose(np.vecdot((scan.points - [5, 0, 0]) / [0.5, 0.5, 4], scan.normals), 1, atol=1e-5)
    assert np.mean(np.abs(scan.normals[:, 2])) == pytest.approx(2 / 34, abs=0.015)


def test_rows_that_are_not_finite_are_dropped_and_counted():
    image = np.vstack([POINTS, [[np.nan, 0, 0], [0, np.inf, 0], [0, 0, 3e38], [np.nan] * 3]]).reshape(6, 9, 3)
    scan = avatar.read_scan(image)
    same_points(scan)
    assert (scan.total, scan.dropped) == (50, 4)


def test_a_large_cloud_is_sampled_evenly_in_little_memory(tmp_path):
    count = 3_000_000
    trimesh.PointCloud(np.linspace([0, 0, 0], [1, 1, 1], count)).export(tmp_path / "a.ply")
    tracemalloc.start()
    scan = avatar.read_scan(tmp_path / "a.ply", 5000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scan.total == count and peak < 0.7 * (tmp_path / "a.ply").stat().st_size
    np.testing.assert_allclose(np.quantile(scan.points[:2500, 0], [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.03)


@pytest.mark.parametrize("name", ["a.ply", "a.glb", "a.xyz", "a.npy", "a.obj", "a.las"])
@pytest.mark.parametrize("content", [b"", b"not a scan at all"])
def test_other_files_are_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=name):
        avatar.read_scan(tmp_path / name)


def test_pickles_and_other_shapes_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(ValueError, match=r"a\.npy"):
        avatar.read_scan(tmp_path / "a.npy")
    with pytest.raises(ValueError, match=r"\(3, 50\)"):
        avatar.read_scan(POINTS.T)
