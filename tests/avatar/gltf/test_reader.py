"""The reader against glTF's rules, one at a time, on files small enough to work out by hand."""

import base64
import io

import DracoPy
import meshopt
import numpy as np
import pytest
import trimesh
from fuzzing import capped
from PIL import Image

import avatar
from avatar.gltf.materials import vertex_colours
from avatar.gltf.scene import Scene
from avatar.gltf.surface import read_surface
from avatar.support.glb import Glb, read_glb

SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
FACES = np.array([[0, 1, 2], [0, 2, 3]])


def document(vertices=SQUARE, faces=FACES):
    """A file of one primitive, that primitive, and its node. Accessor 0 holds the positions, and 1 the indices."""
    glb = Glb({"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}]})
    primitive = {"attributes": {"POSITION": glb.add(vertices)}, "indices": glb.add(np.ravel(faces), "<u2")}
    glb.append("meshes", {"primitives": [primitive]})
    return glb, primitive, glb.document["nodes"][0]


@pytest.fixture
def surface(tmp_path):
    def read(glb):
        glb.write(tmp_path / "a.glb")
        return read_surface(tmp_path / "a.glb")

    return read


@pytest.mark.parametrize(
    ("dtype", "code", "normalized"), [("<i1", 5120, True), ("<i2", 5122, True), ("<u2", 5123, False)]
)
def test_quantised_positions_with_padding(surface, dtype, code, normalized):
    (glb, _, node), limits = document(), np.iinfo(dtype)
    stored = np.pad(np.where(SQUARE > 0, limits.max, limits.min), [(0, 0), (0, 1)]).astype(dtype)
    view = glb.add_view(stored.tobytes())
    glb.document["bufferViews"][view]["byteStride"] = 4 * stored.itemsize
    glb.document["accessors"][0] |= {"bufferView": view, "componentType": code, "normalized": normalized}
    node |= {"scale": [0.5] * 3, "translation": [0.5] * 3} if normalized else {"scale": [1 / limits.max] * 3}
    np.testing.assert_allclose(surface(glb)[0], SQUARE, atol=1e-9)


@pytest.mark.parametrize("has_view", [True, False])
def test_sparse_accessors_change_only_themselves(has_view):
    glb, _, _ = document()
    indices = {"bufferView": glb.add_view(bytes([1, 3])), "componentType": 5121}
    values = {"bufferView": glb.add_view(np.float32([9, 5, 5, 5, 7, 7, 7]).tobytes()), "byteOffset": 4}
    accessor = {key: value for key, value in glb.document["accessors"][0].items() if has_view or key != "bufferView"}
    index = glb.append("accessors", accessor | {"sparse": {"count": 2, "indices": indices, "values": values}})
    np.testing.assert_array_equal(glb.read(index), [[0] * 3, [5] * 3, SQUARE[2] * has_view, [7] * 3])
    np.testing.assert_array_equal(glb.read(0), SQUARE)


@pytest.mark.parametrize(("mode", "indices"), [(5, [0, 1, 3, 2]), (6, [0, 1, 2, 3])])
def test_strips_and_fans_cover_the_square_facing_one_way(surface, mode, indices):
    glb, primitive, _ = document(faces=indices)
    primitive["mode"] = mode
    mesh = trimesh.Trimesh(*surface(glb))
    np.testing.assert_allclose(mesh.face_normals, [[0, 0, 1]] * 2)
    np.testing.assert_allclose(mesh.centroid, [0.5, 0.5, 0])


def test_a_nodes_morph_weights_replace_its_meshs(surface):
    glb, primitive, node = document()
    primitive["targets"] = [{"POSITION": glb.add(np.tile(step, (4, 1)))} for step in ([0, 0, 4], [2, 0, 0])]
    np.testing.assert_allclose(surface(glb)[0], SQUARE)
    glb.document["meshes"][0]["weights"] = [0.25, 0]
    np.testing.assert_allclose(surface(glb)[0] - SQUARE, [[0, 0, 1]] * 4)
    node["weights"] = [0.5, -1]
    np.testing.assert_allclose(surface(glb)[0] - SQUARE, [[-2, 0, 2]] * 4)


def test_a_skinned_mesh_follows_its_joints_and_not_its_node(surface):
    glb, primitive, node = document()
    node |= {"skin": 0, "scale": [0.01] * 3}
    glb.document["nodes"] += [{"children": [2], "translation": [0, 0, 1]}, {"translation": [0, 0, 4]}]
    glb.document["scenes"][0]["nodes"].append(1)
    glb.append("skins", {"joints": [1, 2]})
    np.testing.assert_allclose(surface(glb)[0], SQUARE / 100)  # it has no joints or weights yet
    for number, share in enumerate([204, 51]):
        primitive["attributes"][f"JOINTS_{number}"] = glb.add(np.tile([number, 0, 0, 0], (4, 1)), "<u1")
        primitive["attributes"][f"WEIGHTS_{number}"] = glb.add(np.tile([share, 0, 0, 0], (4, 1)), "<u1")
        glb.document["accessors"][-1]["normalized"] = True
    np.testing.assert_allclose(surface(glb)[0] - SQUARE, [[0, 0, 0.8 * 1 + 0.2 * 5]] * 4, atol=1e-9)


@pytest.mark.parametrize("scale", [[1, 1, -1], [1, 3, 0.5], [-2, 1, 1]])
def test_faces_and_normals_point_outwards_under_any_scale(surface, scale):
    ball = trimesh.creation.icosphere(2)
    glb, _, node = document(ball.vertices, ball.faces)
    node["scale"] = scale
    assert trimesh.Trimesh(*surface(glb)).volume == pytest.approx(ball.volume * abs(np.prod(scale)))
    scene, gradients = Scene(glb), trimesh.unitize(ball.vertices / scale)
    assert np.vecdot(scene.pieces[0].normals(scene.world({})), gradients).min() > 0.99


def test_only_the_default_scenes_surfaces_are_shown(surface):
    glb, primitive, _ = document()
    glb.document["meshes"][0]["primitives"] += [primitive | {"mode": 1}, {"attributes": {}}]
    glb.document["scene"] = glb.append("scenes", {"nodes": [glb.append("nodes", {"mesh": 0, "scale": [2, 2, 2]})]})
    np.testing.assert_allclose(surface(glb)[0], 2 * SQUARE)
    del glb.document["scenes"], glb.document["scene"]
    np.testing.assert_allclose(surface(glb)[0], np.vstack([SQUARE, 2 * SQUARE]))


def test_a_scan_needs_no_textures_and_may_embed_its_buffers(surface):
    glb, _, _ = document()
    uri = "data:application/octet-stream;base64," + base64.b64encode(np.float32(3 * SQUARE).tobytes()).decode()
    glb.document.update(images=[{"uri": "lost.png"}], buffers=[{}, {"uri": uri, "byteLength": 48}])
    glb.document["bufferViews"][0]["buffer"] = 1
    np.testing.assert_allclose(surface(glb)[0], 3 * SQUARE)


def pack_with_draco(glb, ball):
    data = DracoPy.encode(ball.vertices, ball.faces, quantization_bits=16)
    packed = {"bufferView": glb.add_view(data), "attributes": {"POSITION": 0}}
    glb.document["meshes"][0]["primitives"][0]["extensions"] = {"KHR_draco_mesh_compression": packed}
    for accessor in glb.document["accessors"]:
        del accessor["bufferView"]
    return "KHR_draco_mesh_compression"


def pack_with_meshopt(glb, ball):
    glb.document["buffers"] = [{}, {"byteLength": len(glb.content)}]
    for index, mode in enumerate(["ATTRIBUTES", "TRIANGLES"]):
        rows = glb.read(index)
        data = meshopt.encode_gltf_buffer(rows if mode == "ATTRIBUTES" else rows.ravel(), mode)
        span = glb.document["bufferViews"][glb.add_view(data)]
        packed = span | {"mode": mode, "count": len(rows), "byteStride": rows[0].nbytes}
        glb.document["bufferViews"][index] |= {"buffer": 1, "extensions": {"EXT_meshopt_compression": packed}}
    return "EXT_meshopt_compression"


@pytest.mark.parametrize(("pack", "name"), [(pack_with_draco, "Draco"), (pack_with_meshopt, "meshopt")])
def test_compressed_meshes(tmp_path, pack, name):
    ball = trimesh.creation.icosphere(2)
    glb, _, _ = document(ball.vertices, ball.faces)
    start = len(glb.content)
    glb.document["extensionsRequired"] = [pack(glb, ball)]
    glb.content[:start] = bytes(start)
    glb.write(path := tmp_path / "a.glb")
    assert trimesh.Trimesh(*read_surface(path)).volume == pytest.approx(ball.volume, rel=1e-4)
    glb.content[start : start + 8] = bytes(8)
    glb.write(path)
    with pytest.raises(ValueError, match=f"a.glb.*not readable {name} data"):
        avatar.read_scan(path)


@pytest.mark.parametrize("kind", ["glb", "bytes"])
@pytest.mark.parametrize("pack", [pack_with_draco, pack_with_meshopt])
def test_mutated_compressed_meshes(fuzz, tmp_path, pack, kind):
    ball = trimesh.creation.icosphere(1)
    glb, _, _ = document(ball.vertices, ball.faces)
    glb.document["extensionsRequired"] = [pack(glb, ball)]
    glb.write(path := tmp_path / "ball.glb")
    fuzz(path, kind, lambda: avatar.read_scan(path, 100))


def test_an_accessor_without_data_cannot_stand_for_endless_points(surface):
    glb, _, _ = document()
    glb.document["accessors"][0] = {"componentType": 5126, "type": "VEC3", "count": 150_000_000}
    with capped(), pytest.raises(ValueError, match="150,000,000 elements and no data; the limit is 10,000,000"):
        surface(glb)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file["nodes"][0].update(mesh=-1), r"meshes\[-1\], which does not exist"),
        (lambda file: file["nodes"][0].update(children=[0]), "loop"),
        (lambda file: file["accessors"][0].update(count=3), "names a vertex that does not exist"),
        (lambda file: file["accessors"][1].update(count=5), "no multiple of three"),
        (lambda file: file["bufferViews"][0].update(byteOffset=400), "bytes 400 to 448"),
        (lambda file: file.update(extensionsRequired=["ACME_voxels"]), "requires the extension ACME_voxels"),
        (lambda file: file.update(scenes=[{}]), "shows no triangles or points"),
    ],
)
def test_faults_are_named(surface, change, message):
    glb, _, _ = document()
    change(glb.document)
    with pytest.raises(ValueError, match=message):
        surface(glb)


RED, GREEN, BLUE, GREY = COLOURS = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [90, 90, 90]]
CENTRES = np.array([[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]])  # of an image of those four


def textured(uv, kind="PNG", transform=None, **texture):
    glb, primitive, _ = document()
    Image.fromarray(np.uint8(COLOURS).reshape(2, 2, 3)).save(stream := io.BytesIO(), kind, lossless=True)
    glb.append("images", {"bufferView": glb.add_view(stream.getvalue())})
    use = {"index": glb.append("textures", texture or {"source": 0})}
    use |= {"extensions": {"KHR_texture_transform": transform}} if transform else {}
    primitive["material"] = glb.append("materials", {"pbrMetallicRoughness": {"baseColorTexture": use}})
    primitive["attributes"]["TEXCOORD_0"] = glb.add(uv)
    return glb


def colours(glb):
    return vertex_colours(glb, [Scene(glb).pieces[0].primitive]).tolist()


def test_webp_textures(tmp_path):
    glb = textured(CENTRES, "WEBP", extensions={"EXT_texture_webp": {"source": 0}})
    glb.document["extensionsRequired"] = ["EXT_texture_webp"]
    glb.write(tmp_path / "a.glb")
    assert colours(read_glb(tmp_path / "a.glb")) == COLOURS


def test_ktx2_textures_are_refused_by_name():
    glb = textured(CENTRES, extensions={"KHR_texture_basisu": {"source": 0}})
    glb.document["images"][0]["bufferView"] = glb.add_view(b"\xabKTX 20\xbb\r\n\x1a\n")
    with pytest.raises(ValueError, match="KTX2"):
        colours(glb)


def test_texture_transforms():
    assert colours(textured(CENTRES / 16, transform={"scale": [16, 16], "offset": [0.5, 0]})) == [
        GREEN,
        RED,
        GREY,
        BLUE,
    ]
    # The coordinates turn anticlockwise as the image is seen, so its top left goes to its bottom left.
    assert colours(textured(CENTRES, transform={"rotation": np.pi / 2, "offset": [0, 1]})) == [BLUE, RED, GREY, GREEN]


@pytest.mark.parametrize(
    ("wrap", "expected"), [(10497, [RED, GREEN] * 2), (33071, [RED, RED, GREEN, GREEN]), (33648, [GREEN, RED] * 2)]
)
def test_wrapping(wrap, expected):
    glb = textured([[u, 0.25] for u in (-0.75, -0.25, 1.25, 1.75)], source=0, sampler=0)
    glb.append("samplers", {"wrapS": wrap})
    assert colours(glb) == expected


def test_specular_glossiness_materials():
    glb = textured(CENTRES)
    diffuse = {"diffuseTexture": {"index": 0}, "diffuseFactor": [1, 1, 0, 1]}
    glb.document["materials"] = [{"extensions": {"KHR_materials_pbrSpecularGlossiness": diffuse}}]
    assert colours(glb) == [RED, GREEN, [0, 0, 0], [90, 90, 0]]
