"""The distribution as users get it, and the direction of its imports."""

import ast
import os
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
# A folder imports only from those before it. Other top-level modules count as "public".
LAYERS = {
    "avatar": ["support", "skeleton", "motion", "runtime", "gltf", "networks", "training", "fitting", "public"],
    "shapegym": [
        "files",
        "body",
        "sim",
        "render",
        "motions",
        "tasks",
        "policies",
        "envs",
        "evaluation",
        "training",
        "playback",
        "public",
    ],
}


def rank(module):
    package, _, rest = module.partition(".")
    folder = rest.partition(".")[0]
    layer = folder if folder in LAYERS[package] else "public"
    return list(LAYERS).index(package), LAYERS[package].index(layer)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def graph():
    """Each module and those of ours that it imports, even inside a function or only for its annotations."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in LAYERS
        for path in (ROOT / package).rglob("*.py")
    }
    named = {
        module: {name if name in files else name.rpartition(".")[0] for name in imports(path)}
        for module, path in files.items()
    }
    assert {"avatar.runtime.measuring", "avatar.runtime.inputs"} < named["avatar.runtime.model"]
    return {module: names & files.keys() for module, names in named.items()}


def test_imports_go_one_way(graph):
    assert [(source, target) for source in graph for target in graph[source] if rank(target) > rank(source)] == []


def test_no_files_import_one_another_in_a_circle(graph):
    TopologicalSorter(graph).prepare()  # raises CycleError, which lists the circle


def pip(*args):
    subprocess.run(
        [sys.executable, "-m", "pip", *map(str, args), "-q", "--no-deps", "--no-build-isolation"], check=True
    )


def link_dependencies(distribution, site, seen):
    """Put what a plain install of `distribution` would bring into `site`, from this environment, and nothing else."""
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.name in seen or (requirement.marker and not requirement.marker.evaluate({"extra": ""})):
            continue
        seen.add(requirement.name)
        installed = metadata.distribution(requirement.name)
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(installed.locate_file(name))
        link_dependencies(installed, site, seen)


USE = """import importlib.util, sys, gymnasium as gym, shapegym
from shapegym.cli import main
assert shapegym.__file__.startswith(sys.argv[1]) and not importlib.util.find_spec("torch")
for task in ("getup", "location", "reach"):
    for name in (task, f"{task}/direct"):
        report = shapegym.evaluate(name, shapes="base", episodes=3)
        assert report.success > 0.5, report
main("evaluate location --shapes base --episodes 1 --output map.png".split())
main("play reach --stop 0.1 --size 32 32 --output reach.mp4".split())
try:
    importlib.import_module("avatar").load_torch
except ModuleNotFoundError as error:
    print(error)
main("train reach".split())"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_plain_install_runs_the_shipped_policies_without_torch(source, tmp_path):
    site = tmp_path / "site"
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    pip("install", requirement, "--target", site, "--no-compile")
    link_dependencies(next(iter(metadata.distributions(path=[str(site)]))), site, set())
    env = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-S", "-c", USE, site], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert (tmp_path / "map.png").exists() and (tmp_path / "reach.mp4").exists(), done.stderr
    assert done.stderr.splitlines()[-1].endswith("pip install '.[train]'") and "Traceback" not in done.stderr
    assert done.stdout.splitlines()[-1].endswith("pip install '.[train]'")
    megabytes = {
        folder.name: sum(file.stat().st_size for file in folder.rglob("*")) / 1e6
        for folder in (site / "avatar/exported").iterdir()
    }
    assert megabytes["avatar"] <= 12 and sum(megabytes.values()) <= 43  # the wheel must stay under 45 MB
