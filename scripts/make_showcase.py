"""Record the shipped policies: `motions` and `performances` write the sample motions, and `animation` the picture that
opens the README. They are illustrations, not measurements.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro
from PIL import Image, ImageDraw

import avatar
from avatar.motion import library
from avatar.skeleton import quaternion_to_matrix
from avatar.support.files import EXPORTED, atomic_path
from shapegym import BodyShape, load_policy
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.evaluation.rollout import start_episodes
from shapegym.motions.clips import Clip, resolve_clips
from shapegym.playback.take import Take, record, simulated
from shapegym.render.display import Display
from shapegym.render.scene import View

PICTURE = Path(__file__).parents[1] / "docs/images/characters.webp"
SAMPLES = {"getup": "get-up", "location": "walk", "reach": "reach"}
#: For each sample that the tracker performs: a clip of the library's train split, and the seconds to start and stop at.
PERFORMANCES = {
    "crawl": ("Female1_A11_CrawlForward.bvh", 2, 9),
    "crouch": ("Female1_B24_WalkToCrouch.bvh", 1.5, 6.5),
    "dance": ("94_04.bvh", 2, 9),
    "hop": ("49_02.bvh", 8, 13),
    "jump": ("13_39.amc", 0, 3),
    "kick": ("135_11.amc", 3.5, 6.9),
    "punch": ("14_02.amc", 2, 8),
    "run": ("Male1_C01_StandToRun.bvh", 0.7, 4),
    "salsa": ("60_01.bvh", 6, 11.5),
    "skip": ("Female1_A14_StandToSkip.bvh", 1, 5),
    "turn": ("Female1_B15_WalkTurnAround180.bvh", 2, 8),
}
VIEWS = {
    "dance": View(168.0, -9.0, fixed=((0.2, 0.0, 1.1), 7.6)),
    "kick": View(168.0, -9.0, fixed=((0.2, -0.7, 1.1), 7.6)),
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
    """The first episode that succeeds, with its goal in front and without straying sideways.

    It starts at the origin facing +X (GetUp ends so), and stops a second after it has settled on its goal.
    """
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


def performances(folder: Path = EXPORTED / "motions") -> None:
    """Write the tracker's performances on the average avatar's body. It needs `avatar motions download`."""
    files = {clip.name: (path, clip.fps) for clip, path in library.split_paths("train").items()}
    for name, (file, start, stop) in PERFORMANCES.items():
        motion = avatar.read_motion(files[file][0], fps=files[file][1]).trim(start, stop)
        (take,) = simulated(Clip.of(motion), [BodyShape.from_avatar(avatar.load())], load_policy("track"))
        if take.outcome != "followed":
            raise SystemExit(f"{name} was {take.outcome}")
        facing_x(take).write(folder / f"{name}.npz")


def pictures(width: int, height: int) -> Iterator[Image.Image]:
    model = avatar.load()
    heavy, slight = (
        BodyShape.from_avatar(model, model.shape_from_measurements(height=metres, weight=kilograms))
        for metres, kilograms in ((1.72, 120), (1.52, 46))
    )
    shapes = (BodyShape(0.5, 1.25), heavy, BodyShape(1.75, 0.75), slight, BodyShape(1.0, 1.5))
    # The camera stands still, so that each frame need only store the bodies.
    with closing(Display("rgb_array", width, height)) as display:
        for title, display.view in VIEWS.items():
            takes = [take.dressed() for take in simulated(resolve_clips(title)[0], shapes, load_policy("track"))]
            print(title, [take.outcome for take in takes])
            takes = [take.moved(0.0, 0.0, SPACING * (place - 2)) for place, take in enumerate(takes)]
            for frame in range(0, min(len(take.qpos) for take in takes), EVERY):
                figures = [take.figure(frame, colour) for colour, take in enumerate(takes)]
                picture = Image.fromarray(display.draw_figures(figures))
                ImageDraw.Draw(picture).text((14, 8), title, (30, 40, 60), font_size=22)
                yield picture


def animation(output: Path = PICTURE, width: int = 680, height: int = 270, most_bytes: int = 1_450_000) -> None:
    """Write two avatars and three scaled bodies dancing and kicking, as the best WebP within `most_bytes`."""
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
    tyro.extras.subcommand_cli_from_dict({"motions": motions, "performances": performances, "animation": animation})
