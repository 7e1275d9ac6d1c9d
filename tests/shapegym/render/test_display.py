import ctypes.util
import shutil
import subprocess
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from shapegym import BodyShape
from shapegym.body.model import build_body
from shapegym.body.skin import body_skin
from shapegym.render.display import Display
from shapegym.render.scene import Figure, View
from shapegym.render.shadows import GLOW, SHADE

BASE = BodyShape()
STANDING = build_body(BASE).model.key_qpos[0]
RENDER = """import gymnasium as gym
env = gym.make("shapegym:ShapeReach-v0", render_mode="rgb_array", width=64, height=48)
env.reset(seed=0)
try:
    print(env.render().std() > 10)
except OSError as error:
    print(error)"""
HEADLESS = dict.fromkeys(["DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM"])
NO_EGL = HEADLESS | {"__EGL_VENDOR_LIBRARY_FILENAMES": "missing.json"}
linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems have one back end")


@pytest.fixture(scope="module")
def display():
    display = Display("rgb_array", 160, 120)
    yield display
    display.close()


@pytest.fixture(scope="module")
def screen():
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield HEADLESS | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        server.terminate()


def suit(picture):
    red, _, blue = np.moveaxis(picture.astype(int), 2, 0)
    return blue > 2 * red + 30


@pytest.mark.parametrize("shape", [BodyShape(0.5, 0.5), BodyShape(2, 1.5)])
def test_the_camera_follows_and_frames_any_body(display, shape):
    qpos = build_body(shape).model.key_qpos[0].copy()
    here = suit(display.draw(shape, qpos))
    qpos[:2] = 40, -25
    there = suit(display.draw(shape, qpos))
    rows, columns = np.nonzero(there)
    assert (here ^ there).sum() < 0.1 * here.sum()
    assert 5 < rows.min() < 50 and 90 < rows.max() < 118 and abs(columns.mean() - 80) < 8


@pytest.mark.parametrize("goal", [(1, -1, 1.8), (-1, 1, 0.5), (5, 0, 0), (0, -5, 0), (-3, 3, 0)])
def test_the_goal_or_the_way_to_it_is_visible_and_turns_green(display, goal):
    def tint(picture):
        red, green, blue = np.moveaxis(picture.astype(int), 2, 0)
        return (red > blue + 40).sum(), (green > np.maximum(red, blue) + 25).sum()

    assert tint(display.draw(BASE, STANDING)) == (0, 0)
    amber, green = tint(display.draw(BASE, STANDING, np.array(goal)))
    assert amber > 3 and green == 0
    amber, green = tint(display.draw(BASE, STANDING, np.array(goal), reached=True))
    assert amber == 0 and green > 3


@pytest.mark.parametrize("skinned", [False, True])
def test_a_body_casts_one_flat_shade_away_from_the_sun(skinned):
    with closing(Display("rgb_array", 320, 240, View(90.0, -40.0))) as display:  # +X is to the right
        picture = display.draw_figures([Figure(BASE, STANDING, skin=body_skin(BASE, 0.03) if skinned else None)])
    _, columns = np.nonzero((np.abs(picture - 255 * GLOW * np.array(SHADE[:3])) < 4).all(axis=2))
    assert len(columns) > 400 and np.quantile(columns, 0.9) < 165


@linux
@pytest.mark.parametrize(("goal", "elevation"), [((1, 0, 0), -11.0), ((0.5, -0.5, 1.2), -11.0), ((1, 0, 0), -70.0)])
def test_pictures_with_and_without_a_gpu_agree(monkeypatch, goal, elevation):
    pictures = []
    for software in (False, True):
        monkeypatch.setattr("shapegym.render.display.is_software", lambda _, software=software: software)
        with closing(Display("rgb_array", 320, 240, View(elevation=elevation))) as display:
            pictures.append(display.draw(BASE, STANDING, np.array(goal)).astype(int))
    difference, amber = np.abs(pictures[0] - pictures[1]), pictures[0][..., 0] > pictures[0][..., 2] + 40
    assert 0 < difference.mean() < 2 and np.median(difference[amber].max(axis=1)) < 4


def test_a_prop_on_a_bare_floor_casts_a_shadow():
    env = gym.make("ShapeStrike-v0")
    env.reset(seed=0)
    scenery = env.unwrapped.episodes.sim.scenery(0)
    with closing(Display("rgb_array", 160, 120, View(90.0, -89.0, fixed=((*scenery.props[0, :2], 0), 6.0)))) as display:
        picture = display.draw(BASE, STANDING + 50 * np.eye(35)[0], scenery=scenery)
    rows, columns = np.nonzero((np.abs(picture - 255 * GLOW * np.array(SHADE[:3])) < 4).all(axis=2))
    assert len(columns) > 300 and columns.mean() < 70 and rows.mean() > 60


def test_a_picture_depends_on_nothing_drawn_before_or_elsewhere(display):
    first = display.draw(BASE, STANDING)
    other = Display("rgb_array", 32, 32)
    other.draw(BodyShape(2, 1), STANDING)
    display.draw(BodyShape(2, 1), STANDING + 0.1)
    del other
    np.testing.assert_array_equal(display.draw(BASE, STANDING), first)


def test_envs_render_their_current_body_and_again_after_closing():
    env = gym.make("ShapeReach-v0", render_mode="rgb_array", width=80, height=60)
    env.reset(seed=0)
    first = env.render()
    assert (first.shape, first.dtype) == ((60, 80, 3), np.uint8)
    env.close()
    env.reset(seed=0, options={"shape": BodyShape(2, 1)})
    assert (env.render() != first).any()
    envs = gym.make_vec("ShapeGetUp-v0", 2, render_mode="rgb_array")
    envs.reset(seed=0)
    assert [picture.shape for picture in envs.render()] == [(480, 640, 3)] * 2


def test_an_impossible_size_is_refused():
    with pytest.raises(ValueError, match="100000 x 480"):
        Display("rgb_array", 100_000, 480)


@linux
def test_headless_needs_no_settings(python):
    assert python("-c", RENDER, **HEADLESS) == "True\n"


@linux
def test_egl_needs_no_other_opengl_library(python):
    hidden = """import ctypes
class CDLL(ctypes.CDLL):
    def __init__(self, name, *args, **kwargs):
        if str(name).removeprefix("lib").startswith(("GL", "OpenGL")):
            raise OSError(name)
        super().__init__(name, *args, **kwargs)
ctypes.CDLL = ctypes.cdll._dlltype = CDLL
"""
    assert python("-c", hidden + RENDER, **HEADLESS) == "True\n"


@linux
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")
def test_osmesa_stands_in_for_egl(python):
    assert python("-c", RENDER, **NO_EGL) == "True\n"


@linux
def test_without_opengl_the_error_names_the_package(python):
    assert "apt install libegl1" in python("-c", RENDER, **NO_EGL | {"PYOPENGL_PLATFORM": "egl"})


@linux
def test_a_window_without_a_screen_says_so(monkeypatch):
    for name in HEADLESS:
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(OSError, match="no screen"):
        gym.make("ShapeReach-v0", render_mode="human").reset()


def test_the_window_shows_the_body_and_passes_gymnasiums_render_check(python, screen):
    code = """import warnings, gymnasium as gym, numpy as np, shapegym
from gymnasium.utils.env_checker import check_env
from PIL import ImageGrab
warnings.simplefilter("error")
check_env(gym.make("ShapeReach-v0", width=64, height=48).unwrapped)
window, offscreen = (gym.make("ShapeReach-v0", render_mode=mode) for mode in ("human", "rgb_array"))
for env in (offscreen, window):
    env.reset(seed=0)
    env.step(np.zeros(28, np.float32))
    env.render()
print(abs(np.asarray(ImageGrab.grab().convert("RGB"), dtype=int) - offscreen.render()).mean())"""
    assert float(python("-c", code, **screen)) < 2


def test_play_in_a_window_ends_by_itself(python, screen, untrained_run):
    arguments = ["--episodes", 2, "--stop", 0.2, "--size", 64, 48]
    assert "Episode 1:" in python("-m", "shapegym.cli", "play", untrained_run, *arguments, **screen)
