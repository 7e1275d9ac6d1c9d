"""Follow a clip."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from types import MappingProxyType

import numpy as np

from shapegym.body.anatomy import CONTROL_HZ, HEAD, LINKS
from shapegym.body.shape import BodyShape
from shapegym.motions.clips import Clip, Motions, resolve_clips
from shapegym.motions.table import FEET, FrameTable, reference_frames
from shapegym.sim.state import Array, Memory, State
from shapegym.tasks.draws import Noise
from shapegym.tasks.reference import LOOKAHEAD, Reference, natural_pace, retimed
from shapegym.tasks.task import Bodies, Random, Start, Task
from shapegym.tasks.track_observation import BASE_STATURE, TRACK_MIRRORS, observe_reference

PIECE_SECONDS = 10.0
LOST = 0.3  # the mean link error at which a clip is lost, as a share of stature
_USUAL_JERK = 250.0  # m/s^3, of a run
_STEADY_STEPS = 6  # of standing, after which a body has got up


@dataclass(frozen=True)
class Piece:
    """Part `index` of a clip that is cut into `count` equal parts."""

    clip: Clip
    index: int = 0
    count: int = 1

    @property
    def name(self) -> str:
        return self.clip.name if self.count == 1 else f"{self.clip.name} {self.index + 1}/{self.count}"


def pieces_of(motions: Motions | None) -> list[Piece]:
    """Each clip, cut into the fewest equal pieces of at most 10 s."""
    clips = resolve_clips(motions)
    counts = [ceil(clip.seconds / PIECE_SECONDS - 1e-9) for clip in clips]
    return [Piece(clip, index, count) for clip, count in zip(clips, counts, strict=True) for index in range(count)]


def _closeness(errors: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """1 for no error, 1/2 when the root mean square of each row of `errors` is `scale`."""
    flat = errors.reshape(len(errors), -1)
    return 1 / (1 + np.vecdot(flat, flat) / (flat.shape[1] * scale**2))


class Track(Task):
    """Follow a random piece of `motions`, retargeted and at the body's pace, from its first pose and velocity.

    An episode fails when the links are further from the reference's, on average, than 0.3 of the body's stature.
    """

    episode_seconds = 1e6  # an episode ends with its piece
    symmetric = True
    mirrors = MappingProxyType(TRACK_MIRRORS)
    not_on_mjx = "reads its clips from a table on the CPU"
    memory = MappingProxyType(
        {
            "run": np.array(0),  # in `table`
            "piece": np.array(0),
            "frame": np.array(0),
            "last_frame": np.array(0),
            "stature": np.array(1.0),
            "link_position": np.zeros((len(LINKS), 3)),
            "link_velocity": np.zeros((len(LINKS), 3)),
            "link_acceleration": np.zeros((len(LINKS), 3)),
            "link_jerk": np.array(0.0),
            "link_error": np.array(0.0),
            "lost_frame": np.array(0),  # the first at which the error was too large; 0 until then
            "rising": np.array(0),  # after a fall, the steps for which the body has yet to stand
        }
    )
    reward_weights = MappingProxyType(
        {
            "alive": 0.05,
            "pose": 0.16,
            "angles": 0.08,
            "place": 0.14,
            "vicinity": 0.25,
            "orientation": 0.05,
            "link_velocity": 0.12,
            "com_velocity": 0.1,
            "grip": 0.06,
            "smoothness": 0.04,
            "softness": 0.2,
        }
    )

    def __init__(
        self, motions: Motions | None = None, *, ends_when_lost: bool = True, dealt: Sequence[Piece] = ()
    ) -> None:
        """Without `ends_when_lost`, an episode runs to the end of its piece. `dealt` fixes the piece of each row."""
        self.pieces, self._dealt, self._ends_when_lost = list(dealt) or pieces_of(motions), bool(dealt), ends_when_lost
        self.table = FrameTable()
        self._in_use: dict[int, int] = {}  # the run of the table that each row follows
        self._followed: dict[int, Clip] = {}  # and its clip

    def start(self, body: Bodies, random: Random) -> Start:  # type: ignore[override]
        chosen = body.rows if self._dealt else random.uniform(0, len(self.pieces)).astype(int)
        pieces = [self.pieces[index] for index in chosen]
        runs = self.load(body, [piece.clip for piece in pieces])
        shares = np.array([(piece.index / piece.count, (piece.index + 1) / piece.count) for piece in pieces])
        first, last = np.rint(shares * self.table.last[runs, None]).astype(int).T
        return self.start_at(body, runs, first, last, piece=chosen)

    def load(self, body: Bodies, clips: Sequence[Clip]) -> np.ndarray:
        """(n,) the numbers in `table` of a clip for each body."""
        self.table.trim(self._in_use.values())
        for row, shape, clip in zip(body.rows.tolist(), body.shapes, clips, strict=True):
            key, self._followed[row] = (shape, clip.digest), clip
            self._in_use[row] = self.table.number(key, lambda: self.frames(shape, clip))  # noqa: B023
        return np.array([self._in_use[row] for row in body.rows.tolist()])

    def get_state(self) -> list[Clip]:
        """The clips themselves, because `table` may forget a run and give its number to another."""
        return [clip for _, clip in sorted(self._followed.items())]

    def set_state(self, saved: list[Clip], body: Bodies) -> Memory:
        return {"run": self.load(body, saved)}

    def frames(self, shape: BodyShape, clip: Clip, rate: float = 1.0) -> np.ndarray:
        return reference_frames(shape, retimed(clip.retargeted(shape).astype(float), rate * natural_pace(shape)))

    def start_at(self, body: Bodies, runs: np.ndarray, first: np.ndarray, last: np.ndarray, **more: Array) -> Start:
        """Episodes that follow `runs` of the table from the frames `first` to `last`, with `more` in their memory."""
        now, then = self.table(runs, first), self.table(runs, np.maximum(first - 1, 0))
        memory = {
            "run": runs,
            "frame": first,
            "last_frame": last,
            "stature": body.stature,
            "link_position": now["links"],
            "link_velocity": CONTROL_HZ * (self.table(runs, np.maximum(first, 1))["links"] - then["links"]),
        }
        return Start(now["qpos"].astype(float), qvel=now["qvel"], memory=memory | more)

    def advance(self, state: State, noise: Noise) -> Memory:
        memory, links = state.memory, state.link_position
        reference = self.table(memory["run"], memory["frame"] + 1)
        upright = reference["links"][:, HEAD, 2] > 0.6 * state.body.shoulder_height
        toppled = links[:, HEAD, 2] < reference["links"][:, HEAD, 2] - 0.35 * state.body.shoulder_height
        rising = np.where(state.standing, memory["rising"] - 1, _STEADY_STEPS) * (memory["rising"] > 0)
        error = state.norm(links - reference["links"]).mean(axis=1)
        newly_lost = (error > LOST * memory["stature"]) & (memory["lost_frame"] == 0)
        velocity = CONTROL_HZ * (links - memory["link_position"])
        acceleration = CONTROL_HZ * (velocity - memory["link_velocity"])
        return {
            "frame": memory["frame"] + 1,
            "lost_frame": memory["lost_frame"] + newly_lost * (memory["frame"] + 1),
            "link_velocity": velocity,
            "link_acceleration": acceleration,
            "link_jerk": CONTROL_HZ * state.norm(acceleration - memory["link_acceleration"]).mean(axis=1),
            "link_position": links,
            "link_error": error,
            "rising": np.where(upright & toppled, _STEADY_STEPS, rising),
        }

    def observe(self, state: State) -> dict[str, Array]:
        return observe_reference(state, self.table)

    def reference(self, state: State) -> tuple[Reference, np.ndarray]:
        """The frames ahead of each body as `Reference.observe` takes them, and where each body's begin."""
        span, (run, frame) = max(LOOKAHEAD.values()) + 1, (state.memory[name][:, None] for name in ("run", "frame"))
        frames = self.table(run, frame + np.arange(span)).ravel()
        links = frames["links"] - frames["links"][:, :1]
        return Reference(frames["qpos"], frames["qvel"], frames["rotation"], links), span * np.arange(len(run))

    def reward_terms(self, state: State) -> dict[str, Array]:
        memory = state.memory
        then, now = (self.table(memory["run"], memory["frame"] - back) for back in (1, 0))
        size = memory["stature"] / BASE_STATURE
        offsets, velocity = state.link_position - now["links"], memory["link_velocity"]
        target_change = state.target - state.previous_target - now["qvel"][:, 6:] / CONTROL_HZ
        return {
            "alive": np.ones(len(size)),
            "pose": _closeness(offsets - offsets[:, :1], 0.025 * size),
            "angles": _closeness(state.angles - now["qpos"][:, 7:], 0.15),
            "place": _closeness(offsets, 0.04 * size),
            "vicinity": np.exp(-state.norm(offsets).mean(axis=1) / (0.2 * memory["stature"])),
            "orientation": _closeness(state.link_rotation[:, 0] - now["rotation"], 0.12),
            "link_velocity": _closeness(velocity - CONTROL_HZ * (now["links"] - then["links"]), 0.2 * np.sqrt(size)),
            "com_velocity": _closeness(state.com_velocity - CONTROL_HZ * (now["com"] - then["com"]), 0.2),
            "grip": _closeness(velocity[:, FEET, :2] * (state.touching[:, FEET, None] > 1), 0.15),
            "smoothness": _closeness(target_change, 0.2),
            "softness": 1 / (1 + memory["link_jerk"] / _USUAL_JERK),
        }

    def goal_reached(self, state: State) -> Array:
        return state.memory["link_error"] <= LOST * state.memory["stature"]

    def failed(self, state: State) -> Array:
        return (state.memory["lost_frame"] > 0) & (self._ends_when_lost or self.finished(state))

    def finished(self, state: State) -> Array:
        return state.memory["frame"] >= state.memory["last_frame"]
