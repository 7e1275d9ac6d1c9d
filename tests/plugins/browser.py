"""Fixtures that drive our pages in Chromium."""

import base64
import io
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="module")
def chromium():
    """The system's Chromium, under Playwright."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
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

    def box(self, label, index=0):
        return self._row(label).get_by_role("textbox").nth(index)

    def type(self, label, value, index=0, pause=0.1):
        """Select what is in a box, and type over it with `pause` seconds after each key."""
        self.box(label, index).select_text()
        self.box(label, index).press_sequentially(str(value), delay=1000 * pause)
        self._sent()

    def paste(self, label, value, index=0):
        self.box(label, index).fill(str(value))
        self._sent()

    def drag(self, label, share):
        track = self._row(label).locator(".mantine-Slider-track").bounding_box()
        self.page.mouse.click(track["x"] + share * track["width"], track["y"] + track["height"] / 2)
        self._sent()

    def choose(self, label, option):
        self.page.get_by_role("combobox", name=label).dispatch_event("click")
        self.page.get_by_role("option", name=option, exact=True).dispatch_event("click")
        self._sent()

    def click(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).dispatch_event("click")
        self._sent()

    def _sent(self):
        """Of the controls used within 50 ms, viser reports only the last."""
        self.page.evaluate("new Promise(done => setTimeout(done, 120))")

    def picture(self):
        """The canvas as an RGBA array."""
        data = self.page.evaluate(_PICTURE).partition(",")[2]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(data))).convert("RGBA"), dtype=int)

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

# WebGL runs on the CPU here, so triangles are drawn only for a picture.
_SPARING = """for (const name of ["drawElements", "drawArrays"]) {
  const draw = WebGL2RenderingContext.prototype[name];
  WebGL2RenderingContext.prototype[name] = function (...args) { if (window.drawing) draw.apply(this, args); };
}
window.requestAnimationFrame = frame => setTimeout(() => frame(performance.now()), 100);
window.cancelAnimationFrame = clearTimeout;"""
_PICTURE = """() => new Promise(done => {
  window.drawing = true;
  window.__viserMutable.requestRender();
  requestAnimationFrame(() => {
    window.drawing = false;
    done(window.__viserMutable.canvas.toDataURL());
  });
})"""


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
            page.add_init_script(_SPARING)
            page.goto(f"{url}?fixedDpr=0.3")
            return Viewer(page)

        yield start
