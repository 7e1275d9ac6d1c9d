"""How closely and how smoothly a clip was followed. docs/tracking.md defines the measures."""

import numpy as np

from shapegym.body.anatomy import PELVIS
from shapegym.envs.episodes import Episodes
from shapegym.evaluation.quality import Skating, jerk
from shapegym.sim.cpu import Rows
from shapegym.tasks.track import Track


class TrackMeter:
    """Measures one episode of each simulation. Create it after the reset, and call it with the rows that stepped."""

    def __init__(self, batch: Episodes) -> None:
        assert isinstance(batch.task, Track)
        self._batch, self._table, self._skating = batch, batch.task.table, Skating(batch.sim)
        links = batch.sim.state().link_position
        self._recent = np.tile(links, (4, 2, 1, 1, 1))  # a ring of the last four steps: the body's and the reference's
        self._errors, self._jerks, self._slides = np.zeros((3, 2, batch.count))

    def __call__(self, rows: Rows) -> None:
        ids, memory = np.arange(self._batch.count)[rows], self._batch.sim.memory
        step = int(self._batch.clock[ids[0]])  # the episodes began together
        links = memory["link_position"][ids], self._table(memory["run"][ids], memory["frame"][ids])["links"]
        self._recent[step % 4][:, ids] = links
        offsets = links[0] - links[1]
        from_pelvis = np.linalg.norm(offsets - offsets[:, PELVIS, None], axis=2).mean(axis=1)
        self._errors[:, ids] += memory["link_error"][ids], from_pelvis
        if step >= 3:
            self._jerks[:, ids] += jerk(*(self._recent[(step - back) % 4][:, ids] for back in (3, 2, 1, 0)))
        speeds = self._skating(ids)
        self._slides[:, ids] += np.nansum(speeds, axis=1), np.isfinite(speeds).sum(axis=1)

    def results(self) -> dict[str, np.ndarray]:
        """Each measure over each episode, (n,); NaN where the clip was lost, or there was nothing to measure."""
        world, pelvis = self._errors / self._batch.clock
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio, skating = np.divide(*self._jerks), np.divide(*self._slides)
        measures = {"world_error": world, "pelvis_error": pelvis, "jerk_over_reference": ratio, "skating": skating}
        followed = self._batch.sim.memory["lost_frame"] == 0
        return {name: np.where(followed & np.isfinite(values), values, np.nan) for name, values in measures.items()}
