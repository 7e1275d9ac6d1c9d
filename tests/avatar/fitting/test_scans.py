import sys
import tracemalloc
from struct import pack

import numpy as np
import pytest
import trimesh

import avatar

POINTS = np.random.default_rng(0).normal(size=(50, 3)).round(4)


def same_points(scan, expected=POINTS):
    np.testing.assert_allclose(np.sort(scan.points, axis=0), np.sort(expected, axis=0), atol=1e-5)


def lines(separator, decimal="."):
    return [separator.join(f"{value:.4f}".replace(".", decimal) for value in row) for row in POINTS]


def table(header, row):
    return "\n".join([header, *(row.format(n=n, x=x, y=y, z=z) for n, (x, y, z) in enumerate(POINTS))]).encode()


TEXTS = {
    "plain": "\n".join(lines(" ")).encode(),
    "windows": "\r\n".join(["x,y,z", *lines(","), "", ""]).encode("utf-8-sig"),
    "pandas": "\n".join([",x,y,z", *(f"{row},{line}" for row, line in enumerate(lines(",")))]).encode(),
    "named columns": "\n".join(["//id Z (m) Y (m) X (m)", *(f"7 {z} {y} {x}" for x, y, z in POINTS)]).encode(),
    "decimal commas": "\n".join(lines(";", ",")).encode(),
    "decimal commas and tabs": "\n".join(lines("\t", ",")).encode(),
    "point ids": table("Point ID,X,Y,Z", "{n},{x},{y},{z}"),
    "pandas twice": table("Unnamed: 0,x,y,z", "{n},{x},{y},{z}"),
    "pandas without names": table(",0,1,2", "{n},{x},{y},{z}"),
    "pandas without names or index": table("0,1,2", "{x},{y},{z}"),
    "normals first": table("normal_x;normal_y;normal_z;PosX;PosY;PosZ", "0;1;0;{x};{y};{z}"),
    "labels": table('"label","z [m]","y [m]","x [m]","colour"', '"arm, left",{z},{y},{x},#ff0000'),
    "labels and tabs": table("part\tx_m\ty_m\tz_m\tnote", "left arm\t{x}\t{y}\t{z}\t"),
    "title, units and empty rows": table("Scan 2 of 3,,\n,,\nx,y,z\nm,m,m", "{x},{y},{z}") + b"\n,,\n",
    "numpy's header": table("# x y z", "{x}, {y}, {z}"),
    "aligned": table("", "  {x}\t\t{y} \t{z}  "),
    "quoted decimal commas": "\n".join(f'"{line}"' for line in lines('","', ",")).encode(),
    "latin-1": table("# mod\xe8le", "{x} {y} {z}").decode().encode("latin-1"),
    "count, comments and colours": "\n".join(["// scan é", "50", *(f"{line} 9 9 9" for line in lines(" "))]).encode(),
}


@pytest.mark.parametrize("name", ["a.XYZ", "a.csv", "a.txt", "a.pts"])
@pytest.mark.parametrize("style", TEXTS)
def test_text_as_people_save_it(tmp_path, style, name):
    (tmp_path / name).write_bytes(TEXTS[style])
    same_points(scan := avatar.read_scan(tmp_path / name))
    assert scan.dropped == 0


@pytest.mark.parametrize("style", ["labels", "pandas", "decimal commas"])
def test_mutated_tables(fuzz, tmp_path, style):
    (path := tmp_path / "table.csv").write_bytes(TEXTS[style].replace(b"\n", b" \n"))
    fuzz(path, "text", lambda: avatar.read_scan(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'1.5,2,3,9 # a remark\n"1,173.6",5,6,9\n', "line 2 has '1,173.6'"),
        (b"1.5,2,3\n1,173.6,5,6\n", "line 2 has 4 values, not 3.*thousands"),
        (b"1.5;2;3\n1,173;5;6\n", "line 2 has '1,173'.*another decimal mark"),
        (b"912;20;-31\n1.173;5;6\n", "1.173 seems to hold a thousands separator"),
        (b"x,y,z\n1.5,oops,3\n4,5,6\n", "line 2 has 'oops'"),
        (b"1.5 2 3\n\n4.5 5", "line 3 has 2 values.*cut short"),
        (b"1.5 " * 30_000, "a line of over 100,000 characters"),
        (b"0,018,0,829,-0,065\n", "commas seem to both"),
        (table("", "{n} {x} {y} {z}"), "first column counts the rows"),
        (table("label,x,y,z", "7,{x},{y},{z},9"), "4 names for 5 columns"),
    ],
    ids=lambda value: value[:30],
)
def test_text_that_would_be_misread_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        avatar.read_scan(tmp_path / "a.csv")


def test_empty_cells_are_missing_points(tmp_path):
    (tmp_path / "a.csv").write_bytes(table("id,x,y,z" + "\n7,,," * 300, "{n},{x},{y},{z}") + b"\n8,1,NA,3")
    same_points(scan := avatar.read_scan(tmp_path / "a.csv"))
    assert scan.dropped == 301


@pytest.mark.parametrize(
    ("header", "row", "summary"),
    [
        ("label,x,y,z", "summit,{x},{y},{z}", "Total,12.5,7,3"),
        ("id;x;y;z", "{n};{x};{y};{z}", '"Grand total:";12.5;7;3\nMEAN;0.25;0.14;0.06'),
        ("x y z part", "{x} {y} {z} arm", "12.5 7 3 totals"),
        ("", "{x},{y},{z}", "Sum,7,3"),
    ],
)
def test_a_spreadsheets_total_is_no_point(tmp_path, header, row, summary):
    for content in (table(header, row) + f"\n{summary}\n".encode(), table(f"{header}\n{summary}", row)):
        (tmp_path / "a.csv").write_bytes(content)
        same_points(scan := avatar.read_scan(tmp_path / "a.csv"))
        assert (scan.total, scan.dropped) == (50, 0)


@pytest.mark.parametrize("separator", [" ", ",", ";"])
@pytest.mark.parametrize("header", ["", "x y z\n", "Scan 2 of 3\n640 480\n"])
@pytest.mark.parametrize("damaged", ["1.5 oops 3", "1.5 2.5", "0.\0\0 2 3", "NA NA NA"])
def test_a_damaged_first_row_is_counted_or_named(tmp_path, separator, header, damaged):
    (tmp_path / "a.txt").write_bytes(table(header + damaged, "{x} {y} {z}").replace(b" ", separator.encode()))
    if header.startswith("x") and separator != " " and damaged.count(" ") == 2 and "NA" not in damaged:
        with pytest.raises(ValueError, match="line 2 has"):
            avatar.read_scan(tmp_path / "a.txt")
    else:
        same_points(scan := avatar.read_scan(tmp_path / "a.txt"))
        assert scan.dropped == 1


def test_a_fault_far_down_is_named_by_its_line(tmp_path):
    (tmp_path / "a.txt").write_text("x y z\n" + "0.5 1 2\n" * 200_100 + "0.5 1 two\n")
    with pytest.raises(ValueError, match="line 200,102 has 'two'"):
        avatar.read_scan(tmp_path / "a.txt")


def test_a_pts_file_counts_the_points_of_each_scanner_position(tmp_path):
    rows = [f"{line} -900 20 30 40" for line in lines(" ")]
    (tmp_path / "a.pts").write_text("\n".join(["20", *rows[:20], "30", *rows[20:]]))
    same_points(avatar.read_scan(tmp_path / "a.pts"))
    (tmp_path / "a.pts").write_text("\n".join(["20", *rows[:20], "30", *rows[20:45]]))
    with pytest.raises(ValueError, match="cut short: it has 45 of its 50"):
        avatar.read_scan(tmp_path / "a.pts")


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


def ply(encoding, *elements):
    """Each element is its name, its properties' declarations, and its rows as struct formats and values."""
    header, body = f"ply\nformat {encoding} 1.0\n", b""
    for name, properties, rows in elements:
        header += f"element {name} {len(rows)}\n" + "".join(f"property {each}\n" for each in properties)
        for types, *values in rows:
            order = ">" if "big" in encoding else "<"
            body += f"{' '.join(map(str, values))}\n".encode() if encoding == "ascii" else pack(order + types, *values)
    return f"{header}end_header\n".encode() + body


ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("lengths", [[2] * 50, np.arange(50) % 4])
def test_ply_vertices_with_lists(tmp_path, monkeypatch, encoding, lengths):
    monkeypatch.setattr("avatar.fitting.inputs.ply._BLOCK_BYTES", 100)
    rows = [(f"fB{n}Iff", x, n, *range(n), y, z) for n, (x, y, z) in zip(lengths, POINTS, strict=True)]
    vertices = "vertex", ["float x", "list uchar uint view_indices", "float y", "float z"], rows
    (tmp_path / "a.ply").write_bytes(ply(encoding, ("camera", ["double focus"], [("d", 0.5)]), vertices))
    same_points(avatar.read_scan(tmp_path / "a.ply"))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_ply_polygons_of_several_sizes(tmp_path, encoding):
    corners = [("fff", x, y, 0) for x, y in [(0, 0), (2, 0), (2, 1), (0, 1), (1, 2)]]  # a house
    faces = [("B4iB", 4, 0, 1, 2, 3, 9), ("B3iB", 3, 3, 2, 4, 9)]
    vertices = "vertex", ["float x", "float y", "float z"], corners
    content = ply(encoding, vertices, ("face", ["list uchar int vertex_indices", "uchar red"], faces))
    (tmp_path / "a.ply").write_bytes(content)
    scan = avatar.read_scan(tmp_path / "a.ply", 4000)
    assert (scan.normals == [0, 0, 1]).all()
    np.testing.assert_allclose(scan.points.mean(axis=0), [1, 7 / 9, 0], atol=0.03)
    (tmp_path / "a.ply").write_bytes(content[:-6])
    with pytest.raises(ValueError, match="cut short: it has 1 of its 2 faces"):
        avatar.read_scan(tmp_path / "a.ply")


@pytest.mark.parametrize(
    ("kind", "options"), [("ply", {"encoding": "ascii"}), ("ply", {}), ("stl", {}), ("stl_ascii", {}), ("glb", {})]
)
def test_a_mesh_that_is_cut_short_is_refused(tmp_path, kind, options):
    trimesh.creation.icosphere(1).export(path := tmp_path / f"a.{kind[:3]}", kind, **options)
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"\n", 0, -100) + 1 if options else -100])
    with pytest.raises(ValueError, match="cut short"):
        avatar.read_scan(path)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("obj", b"#", b"# mod\xe8le"), ("ply", b"comment", b"comment mod\xe8le"), ("stl_ascii", b"solid", b"solid \xe8")],
)
def test_a_comment_that_is_not_utf8_does_no_harm(tmp_path, monkeypatch, kind, old, new):
    monkeypatch.setitem(sys.modules, "charset_normalizer", None)  # trimesh would use it, and a plain install lacks it
    trimesh.creation.box([1, 2, 3]).export(path := tmp_path / f"a.{kind[:3]}", kind)
    clean = avatar.read_scan(path, 100)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    assert b"\xe8" in path.read_bytes()
    same_points(avatar.read_scan(path, 100), clean.points)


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


@pytest.mark.parametrize("name", ["a.ply", "a.glb", "a.xyz", "a.npy", "a.obj", "a.stl", "a.pts", "a.las"])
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
