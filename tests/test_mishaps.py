"""Commands whose disk fills, whose folder is read-only, or that are stopped, in a path with spaces and accents."""

import os
import signal
import subprocess
import sys
import time
from importlib import import_module

import pytest

resource = pytest.importorskip("resource")

LINES = [
    "avatar mesh --spacing 0.03 -o corps.ply",
    "avatar animate walk --spacing 0.03 -o marche.glb",
    "avatar motions convert walk -o marche.bvh",
    "shapegym export reach/direct portée.onnx",
    "shapegym evaluate reach/direct --shapes base --episodes 1 --output résultat.json",
    "shapegym play reach/direct --stop 0.1 --size 32 32 -o vidéo.mp4",
]


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "mes résultats").mkdir()
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("line", LINES, ids=lambda line: "-".join(line.split()[:2]))
def test_a_failed_write_names_its_file_and_keeps_the_earlier_one(line, folder, monkeypatch, capsys):
    program, *args, name = line.split()

    def run():
        import_module(f"{program}.cli").main([*args, str(folder / name)])

    run()
    earlier, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert list(earlier) == [name]
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(SystemExit, match=f"mes résultats/{name}"):
            run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    access = os.access  # permissions do not bind root, so they are mocked
    monkeypatch.setattr(os, "access", lambda path, mode, **options: path != folder and access(path, mode, **options))
    with pytest.raises(SystemExit, match="mes résultats is read-only"):
        run()
    assert contents(folder) == earlier


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_command_stopped_while_writing_leaves_only_the_earlier_file(folder, stop, status):
    (output := folder / "marche.bvh").write_text("earlier")
    # A shell's background jobs start with Ctrl-C ignored.
    script = "import signal, avatar.cli; signal.signal(2, signal.default_int_handler); avatar.cli.main()"
    command = [sys.executable, "-c", script, "motions", "convert", "walk", "--fps", "8000", "-o", output]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while len(list(folder.iterdir())) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, contents(folder)) == (status, {"marche.bvh": b"earlier"})
