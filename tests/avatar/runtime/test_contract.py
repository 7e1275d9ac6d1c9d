"""The shipped ONNX files as other programs meet them."""

import json
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import numpy as np
import onnx
import pytest

import avatar
from avatar.runtime.contract import CONTRACTS
from avatar.support.files import EXPORTED

SHIPPED = EXPORTED / "avatar"


@pytest.fixture(scope="module")
def card():
    return json.loads((SHIPPED / "model_card.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "avatar")


def test_the_folder_is_within_its_size():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) <= 12_000_000


@pytest.mark.parametrize("kind", CONTRACTS)
def test_each_file_is_standard_onnx_that_states_its_contract(kind):
    model = onnx.load(SHIPPED / f"{kind}.onnx", load_external_data=False)
    onnx.checker.check_model(model)
    assert ([(entry.domain, entry.version) for entry in model.opset_import], model.ir_version) == ([("", 18)], 10)
    assert not model.functions
    assert not any(tensor.external_data for tensor in model.graph.initializer)
    contract = json.loads({entry.key: entry.value for entry in model.metadata_props}["contract"])
    assert [value.name for value in model.graph.input] == list(contract["inputs"])
    assert [value.name for value in model.graph.output] == list(contract["outputs"])


def test_numpy_and_onnxruntime_alone_reproduce_the_model_card():
    script = """
import json, sys, numpy as np, onnxruntime
for name, entry in json.load(open("model_card.json"))["files"].items():
    inputs = {key: np.array(value, np.float32) for key, value in entry["reference_inputs"].items()}
    outputs = onnxruntime.InferenceSession(name).run(list(entry["reference_outputs"]), inputs)
    for actual, expected in zip(outputs, entry["reference_outputs"].values()):
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-4)
    print(name)
assert not {"avatar", "torch", "onnx"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=SHIPPED, capture_output=True, text=True, check=True)
    assert result.stdout.split() == [f"{kind}.onnx" for kind in CONTRACTS]


PAGE = """<!doctype html><script src="ort/ort.wasm.min.js"></script><script type="module">
let report;
try {
  const session = await ort.InferenceSession.create("sdf.onnx");
  report = [];
  for (const inputs of await (await fetch("cases.json")).json()) {
    const tensor = (name, size) => new ort.Tensor("float32", Float32Array.from(inputs[name].flat()), size);
    const outputs = await session.run({
      points: tensor("points", [inputs.points.length, 3]), shape: tensor("shape", [96]),
      pose: tensor("pose", [24, 3]), translation: tensor("translation", [3]),
    });
    report.push(["sdf", "part", "joints"].map(name => Array.from(outputs[name].data, Number)));
  }
} catch (error) { report = String(error); }
fetch("report", {method: "POST", body: JSON.stringify(report)});
</script>"""


def test_chromium_gives_the_same_values(model, card, node_package, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    body = card["files"]["sdf.onnx"]["reference_inputs"]
    many = np.random.default_rng(0).normal(body["translation"], 0.25, (10_000, 3)).astype(np.float32)
    cases = [body, body | {"points": []}, body | {"points": many.tolist()}]
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    (tmp_path / "index.html").write_text(PAGE)
    (tmp_path / "ort").symlink_to(node_package("onnxruntime-web") / "dist")
    (tmp_path / "sdf.onnx").symlink_to(SHIPPED / "sdf.onnx")
    reports = Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--no-proxy-server",
        ]
        command = [
            chromium,
            *options,
            f"--user-data-dir={tmp_path / 'profile'}",
            f"http://127.0.0.1:{server.server_port}",
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                report = reports.get(timeout=120)
            finally:
                browser.terminate()
                server.shutdown()

    assert isinstance(report, list), report
    for case, (distances, parts, joints) in zip(cases, report, strict=True):
        expected = model.query(**case | {"points": np.reshape(case["points"], (-1, 3))})
        np.testing.assert_allclose(distances, expected.sdf, atol=1e-5)
        assert np.sum(parts != expected.part) <= 2  # where two parts tie
        np.testing.assert_allclose(
            joints, model.joints(case["shape"], case["pose"], case["translation"]).ravel(), atol=1e-5
        )


def test_sdf_onnx_works_alone_under_any_name(model, tmp_path):
    alone = avatar.load(shutil.copy(SHIPPED / "sdf.onnx", tmp_path / "body.onnx"))
    assert alone.sdf([[0, 0, 0]]) == model.sdf([[0, 0, 0]])
    with pytest.raises(FileNotFoundError, match=r"pose_prior_decoder\.onnx does not exist"):
        alone.sample_pose(0)


@pytest.mark.parametrize("load", [avatar.load, avatar.load_torch])
class TestBadFiles:
    def test_cut_short(self, load, folder):
        (folder / "sdf.onnx").write_bytes((SHIPPED / "sdf.onnx").read_bytes()[:100_000])
        with pytest.raises(ValueError, match=r"sdf\.onnx is corrupt"):
            load(folder)

    def test_damaged_weights(self, load, folder):
        content = bytearray((folder / "sdf.onnx").read_bytes())
        content[len(content) // 2] ^= 1
        (folder / "sdf.onnx").write_bytes(content)
        with pytest.raises(ValueError, match="checksum"):
            load(folder)

    def test_newer_format(self, load, folder):
        model = onnx.load(folder / "sdf.onnx")
        next(entry for entry in model.metadata_props if entry.key == "format_version").value = "2"
        onnx.save(model, folder / "sdf.onnx")
        with pytest.raises(ValueError, match=r"format 2, newer .* upgrade"):
            load(folder)

    def test_another_network(self, load, folder):
        shutil.copy(folder / "vjointer_decoder.onnx", folder / "sdf.onnx")
        with pytest.raises(ValueError, match=r"not an avatar's sdf\.onnx"):
            load(folder)

    def test_missing(self, load, tmp_path):
        with pytest.raises(FileNotFoundError, match=r"sdf\.onnx"):
            load(tmp_path)
