"""A body as a file for other programs."""

import os

from avatar.support.files import write_text
from shapegym.body.mjcf import body_mjcf
from shapegym.body.model import CONDITIONING_SIZE, build_body
from shapegym.body.shape import BodyShape


def write_mjcf(shape: BodyShape, path: str | os.PathLike[str], integrator: str = "discrete") -> None:
    """Write the MJCF that the environments simulate, with the conditioning vector as the numeric "shape"."""
    vector = " ".join(map(repr, build_body(shape, integrator).sizes[:CONDITIONING_SIZE]))
    custom = f'  <custom>\n    <numeric name="shape" data="{vector}"/>\n  </custom>\n'
    write_text(path, body_mjcf(shape, integrator).replace("</mujoco>", f"{custom}</mujoco>"))
