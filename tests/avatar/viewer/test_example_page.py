"""The static page of scripts/examples/web, in Chromium."""

import io
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

FOLDER = "scripts/examples/web"
ROOT = Path(__file__).parents[3]
MESH = """async () => {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs");
  const session = await ort.InferenceSession.create("/exported/avatar/sdf.onnx");
  const zeros = (...size) => new ort.Tensor(new Float32Array(size.reduce((a, b) => a * b)), size);
  const field = points => session.run({
    points: new ort.Tensor(points, [points.length / 3, 3]), shape: zeros(96), pose: zeros(24, 3), translation: zeros(3),
  });
  const { positions, triangles } = await (await import("./mesh.js")).mesh(field, 0.02);
  return JSON.stringify([[...positions], [...triangles]]);
}"""


@pytest.fixture
def address(node_package, tmp_path):
    shutil.copytree(ROOT / FOLDER, tmp_path / FOLDER, ignore=shutil.ignore_patterns("node_modules"))
    (tmp_path / FOLDER / "node_modules").symlink_to(node_package("onnxruntime-web").parent)
    (tmp_path / "exported").symlink_to(ROOT / "exported")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{FOLDER}/"
        server.shutdown()


@pytest.mark.parametrize(("missing", "message"), [(f"{FOLDER}/node_modules", "npm install"), ("exported", "sdf.onnx")])
def test_the_page_says_what_it_could_not_load(page, address, tmp_path, missing, message):
    (tmp_path / missing).unlink()
    page.goto(address)
    page.locator("output").filter(has_text="Error").wait_for()
    assert message in page.locator("output").inner_text()


def test_the_page_draws_the_body_and_its_sliders_change_it(page, address, model):
    def silhouette():
        page.locator("output").filter(has_text="triangles").wait_for()
        pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())), dtype=int)[:, 220:]
        return pixels[..., 0] > pixels[..., 2] + 10

    page.goto(address)
    average = silhouette()
    page.get_by_label("Height").fill("-2.5")
    short = silhouette()
    assert 0.03 < average.mean() < 0.2
    assert 0.75 < short.any(axis=1).sum() / average.any(axis=1).sum() < 0.92

    vertices, triangles = json.loads(page.evaluate(MESH))
    mesh = trimesh.Trimesh(np.reshape(vertices, (-1, 3)), np.reshape(triangles, (-1, 3)), process=False)
    assert np.abs(model.sdf(mesh.vertices)).mean() < 0.002
    assert 1000 * mesh.volume == pytest.approx(model.measure().weight, rel=0.04)
