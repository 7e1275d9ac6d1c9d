"""The floor and the sky: their colours, and a picture of them computed without OpenGL."""

import mujoco
import numpy as np

LIGHT_TILE, DARK_TILE, TILE_METRES = (0.84, 0.86, 0.89), (0.77, 0.8, 0.84), 0.5
ZENITH = (0.5, 0.68, 0.92)  # the sky fades from this to white straight below
# As MuJoCo draws a sky box: its distance as a share of the far plane's, and how fast its colour changes with a ray's
# slope near the horizon.
_SKY_DISTANCE, _SKY_GRADIENT = 0.7, 0.45
_LEVELS = 32  # of colour between a dark tile and a light one


def paint_backdrop(model: mujoco.MjModel, scene: mujoco.MjvScene, width: int, height: int) -> np.ndarray:
    """(height, width, 3) bytes, top row first: what `scene`'s camera would show of an empty stage.

    The camera never rolls, so all of a row of pixels is sky of one colour, or floor at one depth.
    """
    camera = mujoco.mjv_averageCamera(*scene.camera)
    pixel = 2 * camera.frustum_top / camera.frustum_near / height  # its side at a depth of 1
    rays = camera.forward + np.outer(-_from_middle(height), pixel * camera.up)  # through the middle of each row
    slopes = rays[:, 2] / np.hypot(rays[:, 0], rays[:, 1])
    floor_edge = -max(camera.pos[2], 1e-3) / (_SKY_DISTANCE * camera.frustum_far * (1 - model.vis.map.haze))
    above = slopes[slopes >= floor_edge, None]
    sky = 1 + (0.5 + _SKY_GRADIENT * above) * np.subtract(ZENITH, 1)
    sky += np.maximum(above / floor_edge, 0) * (model.vis.rgba.haze[:3] - sky)
    headlight = model.vis.headlight
    light = headlight.ambient - headlight.diffuse * camera.forward[2] - model.light_diffuse[0] * model.light_dir[0, 2]
    tiles = np.linspace(DARK_TILE, LIGHT_TILE, _LEVELS) * np.minimum(light, 1)

    picture = np.empty((height, width, 3), np.uint8)
    picture[: len(sky)] = _as_bytes(sky)[:, None].repeat(width, axis=1)
    levels = _checks(camera, rays[len(sky) :], pixel, width)
    _as_bytes(tiles).take(levels, axis=0, out=picture[len(sky) :], mode="clip")
    return picture


def _checks(camera: mujoco.MjvGLCamera, rays: np.ndarray, pixel: float, width: int) -> np.ndarray:
    """(rows, width) levels from dark to light, for the rows of pixels whose middles look along `rays`."""
    depth, right = -camera.pos[2] / rays[:, 2:], pixel * np.cross(camera.forward, camera.up)
    # Metres that a pixel's point on the floor moves to the next pixel: sideways, and up in the middle and at the side.
    sideways, spreading = depth * right, pixel * camera.up[2] / rays[:, 2:]
    upward = depth * (pixel * camera.up - rays * spreading)
    blur = np.abs(sideways) + np.hypot(upward, sideways * spreading * width / 3)
    # A sine wave that is amplified and clipped has edges as wide as `blur`. Tiles too fine to see fade to grey.
    gain = (2 * TILE_METRES / np.pi / (blur + 1e-9) * np.maximum(1 - blur / (1.5 * TILE_METRES), 0)).astype(np.float32)
    first, step = ((np.pi / TILE_METRES * each).astype(np.float32) for each in (camera.pos + depth * rays, sideways))
    checks = np.full((len(rays), width), -(_LEVELS - 1) / 2, np.float32)
    for axis in (0, 1):
        stripes = step[:, axis, None] * _from_middle(width)
        stripes += first[:, axis, None]
        np.sin(stripes, out=stripes)
        stripes *= gain[:, axis, None]
        checks *= stripes.clip(-1, 1, out=stripes)
    checks += _LEVELS / 2
    return checks.astype(np.uint8)


def _from_middle(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.float32) - (count - 1) / 2


def _as_bytes(colours: np.ndarray) -> np.ndarray:
    return np.rint(255 * colours).astype(np.uint8)
