"""The measures that a report can hold, and how each is shown."""

from typing import NamedTuple


class Measure(NamedTuple):
    """A column of the per-body table. Natural motion is on the better side of `limit`."""

    title: str
    digits: int
    higher_is_better: bool = False
    limit: float | None = None


MEASURES = {
    "success": Measure("success", 3, True),
    "walking_jerk": Measure("walking jerk", 0),
    "jerk_ratio": Measure("jerk / captured", 2, limit=1.5),
    "skating": Measure("skating", 3, limit=0.1),
    "posture": Measure("posture", 3, True, limit=0.9),
    "running_jerk": Measure("running jerk", 0),
    "running_jerk_ratio": Measure("jerk / captured run", 2, limit=1.5),
    "running_skating": Measure("running skating", 3, limit=0.2),
    "flight": Measure("flight", 2, True),
    "elbow_bend": Measure("elbow bend", 0, True),
    "blow_speed": Measure("blow speed", 1, True),
    "final_jerk": Measure("final jerk", 1, limit=40.0),
    "world_error": Measure("world error", 3),
    "pelvis_error": Measure("pelvis error", 3),
    "jerk_over_reference": Measure("jerk / reference", 2, limit=1.5),
}
