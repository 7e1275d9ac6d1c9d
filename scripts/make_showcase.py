"""Record the shipped policies: `motions` writes the sample motions, and `animation` the picture that opens the README.

Both are illustrations, not measurements: each shows a body's first episode that succeeds, with its goal in front
and without straying sideways.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from PIL import Image, ImageDraw

import avatar
from avatar.skeleton import quaternion_to_matrix
from avatar.support.files import EXPORTED, atomic_path
from shapegym import BodyShape, load_policy
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.evaluation.rollout import start_episodes
from shapegym.playback.take import Take, record
from shapegym.render.display import Display
from shapegym.render.scene import View

PICTURE = Path(__file__).parents[1] / "docs/images/characters.webp"
TITLES = {"getup": "GetUp", "location": "Location", "reach": "Reach"}
SAMPLES = {"getup": "get-up", "location": "walk", "reach": "reach"}
VIEWS = {
    "getup": View(170.0, -10.0, fixed=((0.0, 0.0, 0.95), 6.6)),
    "location": View(152.0, -13.0, fixed=((2.3, -0.25, 0.7), 8.0)),
    "reach": View(168.0, -8.0, fixed=((0.2, 0.0, 1.15), 6.6)),
}
SPACING, EVERY = 1.5, 2  # metres between bodies, and control steps between frames
#: Which goals (forward, left, up) show a task well.
IN_FRONT: dict[str, Callable[..., bool]] = {
    "location": lambda x, y, z: 3.2 < x < 4.2 and abs(y) < 0.5 * x,
    "reach": lambda x, y, z: x > 0.45 and abs(y) < 0.6,
}


def facing_x(take: Take, frame: int = 0) -> Take:
    """Moved so that at `frame` the body is over the origin and faces +X."""
    x, y, _ = quaternion_to_matrix(take.qpos[frame, 3:7])[:, 0]
    return take.moved(0.0, *-take.qpos[frame, :2]).moved(-np.arctan2(y, x))


def chosen(task: str, shape: BodyShape) -> Take:
    """It starts at the origin facing +X (GetUp ends so), and stops a second after it has settled on its goal."""
    policy = load_policy(task)
    starts = start_episodes(policy, policy.env_id, [(shape, episode) for episode in range(300)], seed=0)
    for episode, qpos in enumerate(starts.sim.qpos):
        if task in IN_FRONT and not IN_FRONT[task](*facing_x(Take(shape, qpos[None], starts.goal(episode))).goal):
            continue
        (take,) = record(policy, [shape], episode=episode)
        take = facing_x(take, 0 if task in IN_FRONT else -1)
        if take.outcome == "succeeded" and np.abs(take.along_x().qpos[:, 1]).max() < 0.4 * SPACING:
            print(f"{task}/{policy.path.stem} on {shape}: episode {episode}")
            end = np.flatnonzero(~take.reached)[-1] + round(1.3 * CONTROL_HZ)
            return replace(take, qpos=take.qpos[:end])
    raise SystemExit(f"{task} never succeeds on {shape}")


def motions(folder: Path = EXPORTED / "motions") -> None:
    """Write each task's rollout on the average avatar's body."""
    for task, name in SAMPLES.items():
        chosen(task, BodyShape.from_avatar(avatar.load())).write(folder / f"{name}.npz")


def pictures(width: int, height: int) -> Iterator[Image.Image]:
    model = avatar.load()
    heavy, slight, tall = (
        BodyShape.from_avatar(model, model.shape_from_measurements(height=metres, weight=kilograms))
        for metres, kilograms in ((1.72, 120), (1.52, 46), (1.98, 95))
    )
    shapes = (BodyShape(0.5, 1.25), heavy, BodyShape(1.75, 0.75), slight, tall)
    # The camera stands still, so that each frame need only store the bodies.
    with closing(Display("rgb_array", width, height)) as display:
        for task, title in TITLES.items():
            display.view = VIEWS[task]
            takes = [chosen(task, shape).dressed().along_x() for shape in shapes]
            takes = [take.moved(0.0, 0.0, SPACING * (place - 2)) for place, take in enumerate(takes)]
            for frame in range(0, max(len(take.qpos) for take in takes), EVERY):
                figures = [take.figure(frame, colour) for colour, take in enumerate(takes)]
                picture = Image.fromarray(display.draw_figures(figures))
                ImageDraw.Draw(picture).text((14, 8), title, (30, 40, 60), font_size=22)
                yield picture


def animation(output: Path = PICTURE, width: int = 680, height: int = 270, most_bytes: int = 1_450_000) -> None:
    """Write three avatars and two scaled bodies doing each task in turn, as the best WebP within `most_bytes`."""
    first, *rest = pictures(width, height)
    ticks = np.diff(np.round(np.arange(len(rest) + 2) * 1000 * EVERY / CONTROL_HZ)).astype(int).tolist()
    with atomic_path(output) as scratch:
        for quality in range(80, 30, -15):
            first.save(scratch, save_all=True, append_images=rest, duration=ticks, quality=quality, minimize_size=True)
            if scratch.stat().st_size <= most_bytes:
                break
        else:
            raise SystemExit(f"{len(ticks)} frames do not fit in {most_bytes:,} bytes; make them smaller")
    print(f"Wrote {output}: {len(ticks)} frames at quality {quality}, {output.stat().st_size:,} bytes")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"motions": motions, "animation": animation})
