import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public test data (mocap.tar.xz, mocap.tsv, meshes/) that SHAPEGYM_TEST_DATA names."""
    folder = os.environ.get("SHAPEGYM_TEST_DATA")
    if not folder:
        pytest.skip("SHAPEGYM_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def mocap_folder(data_folder, tmp_path_factory):
    """The unpacked motion capture: a folder that holds skills/, poses/ and foreign/."""
    folder = tmp_path_factory.mktemp("mocap")
    with tarfile.open(data_folder / "mocap.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return next(folder.glob("**/skills")).parent


@pytest.fixture(scope="module")
def chromium():
    """The system's Chromium, under Playwright."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(chromium):
    """A tab that must raise no script error and ask nothing of any other host."""
    page, faults = chromium.new_page(viewport={"width": 900, "height": 800}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "blob:", "data:")) or faults.append(r.url))
    yield page
    page.close()
    assert faults == []


class Viewer:
    """A viser page, used by its labels and read from the three.js scene that it draws."""

    def __init__(self, page):
        self.page = page

    def _row(self, label):
        return self.page.get_by_text(label, exact=True).locator("../../..")

    def type(self, label, value, box=0):
        self._row(label).get_by_role("textbox").nth(box).fill(str(value))

    def drag(self, label, share):
        track = self._row(label).locator(".mantine-Slider-track").bounding_box()
        self.page.mouse.click(track["x"] + share * track["width"], track["y"] + track["height"] / 2)

    def choose(self, label, option):
        self.page.get_by_role("combobox", name=label).dispatch_event("click")
        self.page.get_by_role("option", name=option, exact=True).dispatch_event("click")

    def click(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).dispatch_event("click")

    def says(self, text):
        self.page.get_by_role("status").filter(has_text=text).wait_for()

    def until(self, expression):
        """Wait for a script's value to be truthy, and return it. See `_SCENE` for the names it can use."""
        return self.page.wait_for_function(f"() => {{ {_SCENE}; return {expression}; }}", polling=100).json_value()


_SCENE = """const node = name => window.__viserMutable?.nodeRefFromName[`/world/${name}`];
const body = node("body")?.getObjectByProperty("isSkinnedMesh", true);
if (!body) return false;
const bone = index => body.skeleton.bones[index].position;
if (!body.geometry.boundingBox) body.geometry.computeBoundingBox();
const box = body.geometry.boundingBox"""


@pytest.fixture
def open_viewer(page, tmp_path):
    """Start one of our programs with these arguments, and give the `Viewer` of the address that it prints."""
    with ExitStack() as stack:

        def start(program, *args):
            script = f"from {program}.cli import main; main()"
            command = [sys.executable, "-c", script, *map(str, args), "--port", "0"]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
            stack.callback(process.terminate)
            url = next(line.split()[1] for line in process.stdout if line.startswith("Open "))
            assert url.startswith("http://127.0.0.1:")
            page.goto(f"{url}?fixedDpr=0.2")  # few pixels, because WebGL runs on the CPU here
            return Viewer(page)

        yield start
