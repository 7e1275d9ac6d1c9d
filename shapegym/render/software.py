"""Pictures from OpenGL without a GPU, where every pixel that it fills is slow and multisampling triples the cost.

OpenGL then draws only the figures, at twice the size, and they are laid over a backdrop from numpy.
"""

from collections.abc import Callable
from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p, cast
from functools import cache
from typing import Any

import numpy as np

SUPERSAMPLING = 2
_GL_RENDERER, _GL_FUNC_ADD, _GL_MAX, _GL_RGBA, _GL_UNSIGNED_BYTE = 0x1F01, 0x8006, 0x8008, 0x1908, 0x1401


@cache
def _gl(name: str, *signature: Any) -> Callable[..., Any]:
    """A function with these result and argument types. PyOpenGL's own need libGL, which EGL does without."""
    from OpenGL import EGL  # binds to a back end, so it must follow the context

    return cast(EGL.eglGetProcAddress(name.encode()) or 0, CFUNCTYPE(*signature))


def is_software(context: Any) -> bool:
    """Whether `context`, which is current, is from EGL and draws on the processor."""
    return type(context).__module__ == "mujoco.egl" and b"llvmpipe" in _gl("glGetString", c_char_p, c_int)(_GL_RENDERER)


def keep_coverage() -> None:
    """Have the current context's alpha channel keep the greatest opacity drawn, which blending would spoil."""
    _gl("glBlendEquationSeparate", None, c_int, c_int)(_GL_FUNC_ADD, _GL_MAX)


def lay_over(picture: np.ndarray) -> None:
    """Shrink what the current context has drawn onto `picture`: (height, width, 3) bytes, top row first."""
    height, width, _ = picture.shape
    drawn = np.empty((height, SUPERSAMPLING, width, 4 * SUPERSAMPLING), np.uint8)  # RGBA, with the bottom row first
    read = _gl("glReadPixels", None, *[c_int] * 6, c_void_p)
    read(0, 0, SUPERSAMPLING * width, SUPERSAMPLING * height, _GL_RGBA, _GL_UNSIGNED_BYTE, drawn.ctypes.data)
    lower, upper = drawn.view(np.uint64)[::-1, :, :, 0].transpose(1, 0, 2)  # each pixel's two pairs of samples
    covered = np.logical_or(lower, upper)
    samples = np.hstack([pairs[covered].view(np.uint8).reshape(-1, 8) for pairs in (lower, upper)])
    samples = samples.T.astype(np.float32, order="C").reshape(4, 4, -1)  # since numpy is slow along short axes
    showing = np.square(1 - samples[:, 3] / 255).mean(axis=0)  # MuJoCo draws whatever is transparent twice
    pixels, channels = np.flatnonzero(covered), picture.reshape(-1, 3).T
    for channel, colour in zip(channels, samples[:, :3].mean(axis=0), strict=True):
        channel[pixels] = np.minimum(colour + showing * channel[pixels] + 0.5, 255)
