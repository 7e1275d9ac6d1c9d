"""Where the episodes of a skill run begin: at a frame of a body's repertoire, or at rest after a fall."""

from collections.abc import Sequence

import numpy as np

from avatar.motion import Motion
from shapegym.body.model import build_body
from shapegym.body.shape import BodyShape
from shapegym.envs.episodes import Episodes
from shapegym.sim.state import State
from shapegym.tasks.getup import GetUp
from shapegym.training.skills.playlist import Playlist
from shapegym.training.skills.repertoire import repertoire


class Starts:
    """For a batch that has one of `shapes` in each row. Its tasks share these, and draw from `generator`."""

    def __init__(self, shapes: Sequence[BodyShape], clips: Sequence[Motion], seed: Sequence[int]) -> None:
        self.shapes, self.generator = shapes, np.random.default_rng(seed)
        places = {shape: place for place, shape in enumerate(dict.fromkeys(shapes))}
        self.bodies = [build_body(shape) for shape in places]
        self.body_of_row = np.array([places[shape] for shape in shapes])  # an index into `bodies`
        self.playlist = Playlist([repertoire(body, clips, self.generator) for body in self.bodies], self.generator)
        self._falls = Episodes(GetUp, len(shapes), shapes=shapes, threads=1)
        self._falls.generators = self.generator.spawn(len(shapes))

    def frames(self, rows: np.ndarray, *, evenly: bool = False) -> np.ndarray:
        """(n,) a frame of each row's repertoire, more often from segments that fail unless `evenly`."""
        return self.playlist.draw(self.body_of_row[rows], 1, rises=True, evenly=evenly)[:, 0]

    def fallen(self, rows: np.ndarray) -> State:
        """The bodies of `rows` as GetUp starts them."""
        self._falls.reset(rows)
        return self._falls.sim.state(rows)
