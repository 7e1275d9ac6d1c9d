"""How usable a skill embedding's latent is. Needs the clips of `avatar motions download`."""

import numpy as np
import tyro

import avatar
import shapegym
from avatar.motion.library import clip_paths
from shapegym.envs.episodes import Episodes
from shapegym.tasks.location import Location
from shapegym.training.skills.repertoire import HELD_OUT

EPISODES = 60


def upright_share(skills: str, shape: shapegym.BodyShape, deviation: float) -> float:
    """The share of 10 s before a fall, with a new normal latent at every decision."""
    episodes = Episodes(Location, EPISODES, shapes=shape, skills=skills)
    episodes.seed(range(EPISODES))
    episodes.reset()
    random, rows = np.random.default_rng(0), np.arange(EPISODES)
    while len(rows):
        step = episodes.act(random.normal(0, deviation, (len(rows), *episodes.action_space.shape)), rows)
        rows = rows[~(step.terminated | step.truncated)]
    return float(episodes.clock.mean() / episodes.length)


def main(skills: str = "universal") -> None:
    clips = [avatar.read_motion(path) for path in clip_paths("skills").values() if path.name in HELD_OUT]
    print("| body | upright, deviation 1/6 | upright, deviation 1/3 | link error on each unseen walk, cm |")
    print("|---|---|---|---|")
    for shape in (*shapegym.SPLITS["base"], *shapegym.SPLITS["corners"]):
        upright = (f"{upright_share(skills, shape, deviation):.0%}" for deviation in (1 / 6, 1 / 3))
        errors = (f"{100 * shapegym.imitate(clip, shape, skills).link_error.mean():.1f}" for clip in clips)
        print(f"| {shape} | {' | '.join(upright)} | {', '.join(errors)} |")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
