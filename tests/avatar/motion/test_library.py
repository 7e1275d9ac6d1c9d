import csv
import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from avatar.cli import main
from avatar.motion import library


@pytest.fixture
def served(monkeypatch, tmp_path):
    """Three clips on a loopback server, standing in for the library; yields its contents and the requests made."""
    contents, requests = {f"/{n}.bvh": f"clip {n}".encode() * 1000 for n in range(3)}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200 if self.path in contents else 404)
            self.end_headers()
            self.wfile.write(contents.get(self.path, b""))

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        files = tuple(
            library.Clip("skills", path[1:], "walk", hashlib.sha256(content).hexdigest(), address + path)
            for path, content in contents.items()
        )
        monkeypatch.setattr(library, "FILES", files)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("AVATAR_MOTIONS", str(tmp_path))
        yield contents, requests
        server.shutdown()


def test_download_fetches_only_what_is_missing_or_damaged(served, tmp_path, capsys):
    contents, requests = served
    with pytest.raises(FileNotFoundError, match="avatar motions download"):
        library.clip_paths()
    main(["motions", "download"])
    output = capsys.readouterr()
    assert "mocap.cs.cmu.edu" in output.out and "3/3" in output.err
    assert [path.read_bytes() for path in library.clip_paths("skills").values()] == list(contents.values())
    (tmp_path / "skills/1.bvh").write_text("damaged")
    assert library.download(files=library.FILES) == 1
    assert requests[3:] == ["/1.bvh"]
    assert "ACCAD" in (tmp_path / "CREDITS.txt").read_text()


def test_failures_leave_no_file_and_do_not_stop_the_rest(served, tmp_path):
    first, second, third = library.FILES
    with pytest.raises(OSError, match=r"2 of 3 files failed.*0\.bvh.*checksum"):
        library.download(files=[replace(first, sha256="0" * 64), replace(second, url=second.url + "x"), third])
    assert [path.name for path in (tmp_path / "skills").iterdir()] == ["2.bvh"]


def test_the_manifest_describes_the_public_files(data_folder, mocap_folder):
    with (data_folder / "mocap.tsv").open() as file:
        urls = {row["url"] for row in csv.DictReader(file, delimiter="\t") if row["folder"] != "foreign"}
    with (data_folder / "library.tsv").open() as file:
        tracked = {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}
    assert {clip.url for clip in library.FILES} == urls | {row["url"] for row in tracked.values()}
    assert sum(len(library.clip_paths(folder, mocap_folder)) for folder in ("skills", "poses")) == 146
    for clip in library.FILES:
        if clip.folder == "library":
            assert clip.sha256 == tracked[clip.name]["sha256"]
        else:
            assert hashlib.sha256(clip.path(mocap_folder).read_bytes()).hexdigest() == clip.sha256
        if clip.split:
            row = tracked[clip.name]
            assert (clip.split == "test", clip.kind, clip.fps) == (
                row["split"] == "test",
                row["kind"],
                float(row["fps"]),
            )


def test_validation_is_a_part_of_train_and_test_is_apart(tmp_path):
    for clip in library.FILES:
        clip.path(tmp_path).parent.mkdir(exist_ok=True)
        clip.path(tmp_path).touch()
    train, validation, test = (set(library.split_paths(split, tmp_path)) for split in library.SPLITS)
    assert (len(train), len(test)) == (474, 47) and validation < train
    assert not {clip.sha256 for clip in train} & {clip.sha256 for clip in test}
