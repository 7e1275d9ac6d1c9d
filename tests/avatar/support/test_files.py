"""The guard on outputs that the user did not name."""

from pathlib import Path

import pytest

from avatar.support.files import OutputGuard, write_text


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for person in "ab":
        write_text(f"{person}/scan.xyz", person)


def make(person, output="out.json", command="fit", file="", **options):
    with OutputGuard(Path(output), command, [Path(person, "scan.xyz"), None], **options):
        write_text(Path(output, file), f"{command} of {Path(person, 'scan.xyz').read_text()}")


def test_only_the_same_command_on_the_same_input_replaces_its_output():
    make("a")
    Path("a").rename("moved")
    make("moved")
    write_text("moved/scan.xyz", "someone else")
    for person, command in (("b", "fit"), ("moved", "fit"), ("b", "track")):
        with pytest.raises(FileExistsError, match=rf"out\.json exists, and is not what `{command}` made"):
            make(person, command=command)
    assert Path("out.json").read_text() == "fit of a"
    make("b", named=True)
    assert Path("out.json").read_text() == "fit of b"


@pytest.mark.parametrize("file", ["", "weights"], ids=["file", "folder"])
def test_an_edited_output_is_kept(file):
    make("a", "out", file=file)
    make("a", "out", file=file)
    write_text(Path("out", file), "edited")
    with pytest.raises(FileExistsError):
        make("a", "out", file=file)
    assert Path("out", file).read_text() == "edited"


def test_a_file_that_appears_during_the_work_is_kept():
    guard = OutputGuard(Path("out.json"), "fit", [Path("a/scan.xyz")])
    make("b")
    with pytest.raises(FileExistsError), guard:
        write_text("out.json", "late")
    assert Path("out.json").read_text() == "fit of b"


def test_a_companion_is_replaced_with_its_named_output_but_not_alone():
    make("a", "me.png", beside=Path("me.json"))
    with pytest.raises(FileExistsError):
        make("b", "me.png", beside=Path("me.json"))
    write_text("me.json", "a's")
    make("b", "me.png", beside=Path("me.json"))
    assert Path("me.png").read_text() == "fit of b"
    write_text("me.png", "a photograph")
    with pytest.raises(FileExistsError):
        make("b", "me.png", beside=Path("me.json"))


def test_without_a_cache_folder_the_first_output_is_written_and_then_kept(monkeypatch):
    monkeypatch.setattr("avatar.support.files.user_cache_path", lambda *_, **__: Path("a/scan.xyz/not a folder"))
    make("a")
    with pytest.raises(FileExistsError):
        make("a")
    assert Path("out.json").read_text() == "fit of a"
