"""How usable a skill embedding's latent is. Needs the clips of `avatar motions download`."""

import numpy as np
import tyro

import avatar
import shapegym
from avatar.motion.library import clip_paths
from shapegym.body.selection import parse_shapes
from shapegym.envs.episodes import Episodes
from shapegym.playback.show import Framing, save
from shapegym.playback.take import Take
from shapegym.policies.network import Network
from shapegym.policies.skills import ENCODER_FILE, Skills
from shapegym.tasks.location import Location
from shapegym.training.skills.repertoire import HELD_OUT

EPISODES, ROWS = 60, 6


def roam(
    skills: str, shape: shapegym.BodyShape, hold: int, count: int = EPISODES, deviation: float = 1 / 3
) -> tuple[float, np.ndarray]:
    """The share of 10 s before a fall, and `qpos` at each decision, with a new normal latent every `hold`."""
    episodes = Episodes(Location, count, shapes=shape, skills=skills)
    episodes.seed(range(count))
    episodes.reset()
    random, rows, poses = np.random.default_rng(0), np.arange(count), []
    while len(rows):
        if len(poses) % hold == 0:
            latents = random.normal(0, deviation, (count, *episodes.action_space.shape))
        poses.append(episodes.sim.qpos.copy())
        step = episodes.act(latents[rows], rows)
        rows = rows[~(step.terminated | step.truncated)]
    return float(episodes.clock.mean() / episodes.length), np.stack(poses, axis=1)


def tracking(skills: Skills, shapes: str) -> str:
    """Success on the test split, for an embedding whose encoder takes Track's observation."""
    encoder = Network(skills.folder / ENCODER_FILE, "skill encoder")
    report = shapegym.evaluate(
        lambda seen: encoder.run(observation=seen), "ShapeTrack-v0", skills=skills, motions="test", shapes=shapes
    )
    errors = " | ".join(f"{1000 * report.mean(name):.0f}" for name in ("world_error", "pelvis_error"))
    jerk = report.mean("jerk_over_reference")
    return f"| {shapes} | {report.success:.3f} | {report.worst()[1]:.2f} | {errors} | {jerk:.2f} |"


def main(skills: str = "universal", shapes: tuple[str, ...] = ("base",), picture: str | None = None) -> None:
    """`picture` is a film strip to write, in which each row holds one random latent of twice the usual size."""
    clips = [avatar.read_motion(path) for path in clip_paths("skills").values() if path.name in HELD_OUT]
    print("| body | upright, a latent a decision | upright, a latent for 2 s | link error on four walks, cm |")
    print("|---|---|---|---|")
    for shape in parse_shapes(shapes):
        upright = (f"{roam(skills, shape, hold)[0]:.0%}" for hold in (1, 12))
        errors = (f"{100 * shapegym.imitate(clip, shape, skills).link_error.mean():.1f}" for clip in clips)
        print(f"| {shape} | {' | '.join(upright)} | {', '.join(errors)} |")
    if Skills(skills).method == "general":
        print("\n| bodies | success | worst body | world error, mm | pelvis error, mm | jerk over the reference's |")
        print("|---" * 6 + "|", *(tracking(Skills(skills), each) for each in ("base", "all", "avatars")), sep="\n")
    if picture:
        base = shapegym.BodyShape()
        takes = [Take(base, poses.repeat(5, axis=0)) for poses in roam(skills, base, 60, ROWS, 2 / 3)[1]]
        save([takes], picture, Framing(stop=3.5, size=(110, 140), columns=8))


if __name__ == "__main__":
    tyro.cli(main)
