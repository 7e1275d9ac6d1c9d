"""Print a Markdown table of every shipped policy on the benchmark of generalisation.

Each policy's scores are kept under its file's checksum, so a second run measures only the policies that have changed.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import tyro

from avatar.support.files import checksum, write_text
from shapegym.envs.policy import shipped_policies, shipped_policy
from shapegym.evaluation.generalization import TESTS, generalization


@dataclass(frozen=True)
class Settings:
    policies: tuple[str, ...] = tuple(shipped_policies())
    episodes: int = 100
    """On each body."""
    motions: str = "test"
    """What the tracker follows instead. The library's splits need `avatar motions download`."""
    out: Path = Path("runs/generalization")
    threads: int | None = None


def scores(name: str, settings: Settings) -> dict[str, list[float]]:
    """The mean success and the worst body's in each test."""
    policy = shipped_policy(name)
    size = {"motions": settings.motions} if policy.env_id == "ShapeTrack-v0" else {"episodes": settings.episodes}
    kept = settings.out / f"{checksum(policy.path)[:16]}-{Path(str(*size.values())).name}.json"
    if not kept.exists():
        reports = generalization(policy, threads=settings.threads, progress=True, **size)
        write_text(kept, json.dumps({test: [each.success, each.worst()[1]] for test, each in reports.items()}))
    return json.loads(kept.read_text(encoding="utf-8"))


def main(settings: Settings) -> None:
    print(f"| policy | {' | '.join(TESTS)} |\n|---|{'---|' * len(TESTS)}")
    for name in settings.policies:
        cells = (f"{mean:.3f} ({worst:.2f})" for mean, worst in scores(name, settings).values())
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Settings, description=__doc__))
