"""The README and the manual: their snippets run, at small sizes, and what they point to exists."""

import re
import shlex
import shutil
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import pytest
import tyro

import avatar
import shapegym

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page_file", PAGES, ids=lambda path: path.stem)

#: Snippets that need a GPU, gated files, a download or minutes. Python is then only compiled, and a command parsed.
TOO_MUCH = re.compile(
    r"cuda|\.pkl|clip_paths|odd\.bvh|--web|^avatar (view|train|export|evaluate|finetune|track|motions download)"
    r"|^shapegym (train|skills|tracker|demo|benchmark)|--motions (test|hard)|finetune\(|track\("
    r"|frame\.png|room\.pcd"
)
SMALLER = {r"(n_envs|num_envs)=\d+": r"\1=4", r"episodes=\d+": "episodes=1", r"\.learn\([\d_]+": ".learn(64"}
SMALLER |= {r"batch_size=\d+": "batch_size=64", r"sample_avatars\(\d+": "sample_avatars(2"}
QUICKER = {
    "shapegym evaluate": "--episodes 1 --shapes base",
    "shapegym play": "--stop 0.1 --size 32 32",
    "avatar mesh": "--spacing 0.03",
    "avatar animate": "--spacing 0.03",
}


class Parsed(BaseException):
    pass


def blocks(path, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", path.read_text(encoding="utf-8"))


def commands(block):
    """Each use of our programs, without a launcher before it or a comment after it."""
    for line in re.split(r"&&|\n", block.replace("\\\n", " ")):
        words = shlex.split(line.rpartition("--no-python")[2], comments=True)
        if words[:1] in (["shapegym"], ["avatar"]):
            yield words


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the snippets suppose that a reader has."""
    folder, model, walk = tmp_path_factory.mktemp("reader"), avatar.load(), avatar.read_motion("walk")
    avatar.write_motion(walk.resample(120 / walk.duration), folder / "walk.bvh")
    (folder / "runs/location").mkdir(parents=True)
    shutil.copy(shapegym.load_policy("location").path, folder / "runs/location/policy.onnx")
    for name in ("scan.ply", "scan.glb"):
        model.mesh(spacing=0.02).export(folder / name)
    return folder


@pytest.fixture
def reader(readers_files, tmp_path, monkeypatch):
    shutil.copytree(readers_files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "exported").symlink_to(ROOT / "exported")
    monkeypatch.chdir(tmp_path)


@every_page
def test_python_snippets(page_file, reader):
    names = {"avatar": avatar, "shapegym": shapegym, "gym": gym, "policy": shapegym.load_policy("reach/direct")}
    for block in blocks(page_file, "python"):
        for large, small in SMALLER.items():
            block = re.sub(large, small, block)
        code = compile(block, page_file.name, "exec")
        if "export_policy(model" in block and "model = " not in block:
            names["model"] = import_module("stable_baselines3").PPO("MlpPolicy", shapegym.sb3.make_vec_env("reach", 2))
        if not TOO_MUCH.search(block):
            exec(code, names)


@every_page
def test_commands(page_file, reader, monkeypatch):
    parse = tyro.cli

    def parse_only(*args, **options):
        parse(*args, **options)
        raise Parsed

    for program, *args in (words for block in blocks(page_file, "sh") for words in commands(block)):
        line = shlex.join([program, *args])
        print(line)
        args += QUICKER.get(f"{program} {args[0]}", "").split()
        if args[0] == "play" and not {"-o", "--output", "--web"} & set(args):
            args += ["--output", "window.png", "--columns", "1"]
        with monkeypatch.context() as patch, suppress(Parsed):
            patch.setattr(sys, "path", sys.path.copy())
            if TOO_MUCH.search(line):
                patch.setattr(tyro, "cli", parse_only)
                args = [word for word in args if word != "--resume"]  # which would read the run before parsing
            import_module(f"{program}.cli").main(args)


@every_page
def test_links_and_scripts_exist(page_file):
    text = page_file.read_text(encoding="utf-8")
    missing = [name for name in re.findall(r"\bscripts/[\w/.]*\w", text) if not (ROOT / name).exists()]
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page_file.parent / target if target else page_file
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8")) if heading and path.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        if not path.exists() or (heading and heading not in anchors):
            missing.append(f"{target}#{heading}")
    assert missing == []
