"""`avatar view`, in Chromium."""

from http.client import HTTPConnection
from tempfile import gettempdir
from urllib.parse import urlsplit

import numpy as np
import pytest
import trimesh
import viser
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import avatar
from avatar.cli import main
from avatar.viewer.slices import PIXELS, PLANES, SIDE, slice_picture
from avatar.viewer.stage import Stage
from avatar.viewer.uploads import read_upload

LEFT_WRIST = avatar.JOINT_NAMES.index("left_wrist")


def test_the_controls_change_the_scene(open_viewer, page, model, tmp_path):
    poses = np.zeros((3, 24, 3))
    poses[:, 16, 2] = -0.6, 0.0, 1.2  # the left arm rises
    avatar.write_motion(avatar.Motion(poses, np.tile([0, 0.97, 0], (3, 1)), 2.0), tmp_path / "wave <b>.npz")
    (tmp_path / "bad.bvh").write_text("not a motion")
    viewer = open_viewer("avatar", "view")
    assert viewer.until("box.max.y - box.min.y") == pytest.approx(model.measure().height, abs=0.01)

    viewer.type("Height (m)", 1.9)
    viewer.says("1.90 m")
    viewer.until("Math.abs(box.max.y - box.min.y - 1.9) < 0.005")

    for name in ("bad.bvh", "wave <b>.npz"):
        page.locator("input[type=file]").set_input_files(tmp_path / name)
        page.get_by_text("bad.bvh: ").wait_for()
    viewer.until(f"bone({LEFT_WRIST}).y > 1.9")  # it plays
    page.reload()
    viewer.until(f"bone({LEFT_WRIST}).y > 1.9")
    assert page.get_by_role("button", name="Open a motion").is_enabled() and not page.get_by_text("Uploading").count()
    viewer.click("Play", "checkbox")
    viewer.type("Frame", 1)
    viewer.type("Frame", 0)
    viewer.until(f"bone({LEFT_WRIST}).y < 1.35")

    viewer.choose("Plane", "front")
    viewer.type("Offset (m)", -0.3)
    viewer.until("node('slice')?.visible && Math.abs(node('slice').position.z - bone(0).z + 0.3) < 1e-3")
    viewer.until(f"node('slice').getObjectByProperty('isMesh', true).material.map?.image.width === {PIXELS}")
    red, _, blue, _ = viewer.picture().T
    assert np.mean(blue > red + 20) > 0.05

    with page.expect_download() as download:
        viewer.click("Download")
    mesh = trimesh.load_mesh(download.value.path(), file_type="glb")
    assert mesh.extents[1] == pytest.approx(1.9, abs=0.01)
    assert mesh.bounds[1, 0] < -mesh.bounds[0, 0] - 0.05  # with its left arm lowered
    viewer.choose("Format", "Shape, NPY")
    with page.expect_download() as download:
        viewer.click("Download")
    assert model.measure(np.load(download.value.path())).height == pytest.approx(1.9, abs=0.003)


def test_a_download_waits_for_its_body_and_a_refusal_undoes_only_its_edit(open_viewer, page, model):
    viewer = open_viewer("avatar", "view")
    viewer.choose("Format", "Shape, NPY")
    viewer.type("Height (m)", 1.9)
    viewer.type("Weight (kg)", 110, pause=0.6)  # 1 and 11 are no edits, however long they stay
    with page.expect_download() as download:
        viewer.click("Download")
    measured = model.measure(np.load(download.value.path()))
    assert (measured.height, measured.weight) == pytest.approx((1.9, 110), rel=0.002)

    refusals = page.get_by_text("raise the weight to 44 kg or lower the height")
    for _ in range(2):
        viewer.type("Weight (kg)", 25)
        refusals.wait_for()
        expect(viewer.box("Weight (kg)")).to_have_value("110")
        page.get_by_role("alert").filter(has=refusals).get_by_role("button").dispatch_event("click")
        refusals.wait_for(state="detached")
    viewer.says("Held: height, weight")

    viewer.box("Height (m)").focus()
    for _ in range(16):  # over every box and slider of the shape
        page.keyboard.press("Tab")
        page.wait_for_timeout(100)
    with page.expect_download() as again:
        viewer.click("Download")
    assert again.value.path().read_bytes() == download.value.path().read_bytes()
    viewer.says("Held: height, weight")

    viewer.type("Its value", -0.5)
    with page.expect_download() as download:
        viewer.click("Download")
    assert np.load(download.value.path())[32] == -0.5


def test_a_signed_slider_and_its_box_follow_each_other(open_viewer, page):
    viewer = open_viewer("avatar", "view")
    viewer.type("Its value", "9")
    viewer.says("Its value goes from -4 to 4")
    page.locator(".multi-slider-thumb").first.hover()
    page.mouse.down()
    page.mouse.move(0, 400, steps=3)
    page.mouse.up()
    expect(viewer.box("Its value")).to_have_value("-4", timeout=60_000)
    viewer.says("kg")


def test_refusals_of_opened_files_speak_of_the_page(tmp_path):
    np.savez(tmp_path / "a.npz", poses=np.zeros((2, 72)), trans=np.zeros((2, 3)))
    for name, content, skeleton, message in (
        ("run.npz", (tmp_path / "a.npz").read_bytes(), None, r"^run\.npz: .*no frame rate; .*`avatar motions convert`"),
        ("01_02.amc", b"1\nroot 0\n", None, r"^01_02\.amc: .*open that file first$"),
        ("01_02.amc", b"1\nroot 0\n", ("01.asf", b":units"), r"^01_02\.amc: its skeleton 01\.asf: line 1"),
        ("01_02.amc", b"1\nroot 0\n", ("02.asf", b":units"), r"^01_02\.amc: .*open that file first$"),
    ):
        with pytest.raises(ValueError, match=message) as refusal:
            read_upload(name, content, skeleton)
        assert gettempdir() not in str(refusal.value) and "option" not in str(refusal.value)


@pytest.mark.parametrize("plane", PLANES)
def test_a_slice_is_orange_just_where_its_plane_is_inside(model, bent_pose, plane):
    axes = PLANES[plane]
    picture = slice_picture(lambda points: model.query(points, pose=bent_pose), np.zeros(3), axes).astype(int)
    down, right = (np.indices((PIXELS, PIXELS)) + 0.5) / PIXELS * SIDE - SIDE / 2
    distances = model.sdf((np.dstack([right, down]) @ axes.T[:2]).reshape(-1, 3), pose=bent_pose)
    assert np.linalg.det(axes) == pytest.approx(1)
    assert np.mean((picture[..., 0] > picture[..., 2]).ravel() == (distances < 0)) > 0.9999


def test_a_stage_listens_on_loopback_and_opens_no_tunnel(monkeypatch):
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *_, **__: pytest.fail("a tunnel was opened"))
    stage = Stage("test", "+y", port=0)
    try:
        assert stage.server.get_host() == "127.0.0.1"
        assert stage.server.request_share_url() is None
    finally:
        stage.server.stop()


def test_only_the_printed_address_gives_the_page_and_the_scene(capfd):
    server = Stage("test", "+y", port=0).server
    address = urlsplit(server.url)

    def status(path):
        connection = HTTPConnection(address.netloc)
        connection.request("GET", path)
        return connection.getresponse().status

    def scene(path):
        with connect(f"ws://{address.netloc}{path}", subprotocols=[f"viser-v{viser.__version__}"], proxy=None) as page:
            return page.recv(30)

    try:
        for path in ("/", "/index.html", "/?websocket", address.path[:-2], f"/x{address.path}"):
            assert status(path) == 403
            with pytest.raises(InvalidStatus, match="403"):
                scene(path)
        assert status(address.path) == status(f"{address.path}?darkMode") == 200
        assert scene(address.path.rstrip("/"))
    finally:
        server.stop()
    assert "Traceback" not in capfd.readouterr().err


def test_an_address_that_cannot_be_bound_is_refused(monkeypatch):
    def refuse(*_, **__):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr("socket.create_server", refuse)
    with pytest.raises(SystemExit, match=r"cannot listen on '127\.0\.0\.1'"):
        main(["view"])
    with pytest.raises(SystemExit, match="port must be from 0 to 65535, not 70000"):
        main(["view", "--port", "70000"])
