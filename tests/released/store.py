"""Run with the first release on the path, this fills the working folder with one of each file that it stored."""

from pathlib import Path

import numpy as np
import trimesh
from avatar.training.checkpoints import save_checkpoint

import avatar
import shapegym
from shapegym.cli import main

TASK = "--envs 8 --hidden 8 --horizon 2 --samples 64 --threads 1 --shapes corners"
SKILLS = "--shapes 1,1 --envs 8 --tracker-hidden 8 --student-hidden 8 --latent-size 4 --student-steps 2 --workers 1"


def store_runs():
    poses = np.zeros((45, 24, 3))
    poses[:, 16, 2], poses[:, 17, 2] = -0.9 + 0.3 * np.sin(np.arange(45) / 8), 1.2
    avatar.write_motion(avatar.Motion(poses, np.tile([0, 0.97, 0], (45, 1)), 30), "clips/wave.npz")
    main(f"skills train --out skills --clips clips {SKILLS} --tracker-samples 160 --student-samples 160".split())
    main(f"train reach --out direct {TASK}".split())
    main(f"train location --out through-skills --skills skills {TASK}".split())
    for run in ("direct", "through-skills"):
        shapegym.evaluate(run, shapes="corners", episodes=1, episode_seconds=2).save(f"{run}.json")


def store_people():
    model = avatar.load()
    shape = model.sample_shape(3, spread=0.5)
    scan = trimesh.sample.sample_surface(model.mesh(shape, spacing=0.015), 3000, seed=0)[0]
    fit = avatar.Fit(shape, np.zeros((24, 3)), np.zeros(3), residual=0.002, points=len(scan))
    fit.save("fit.json")
    personal = avatar.finetune(scan, "me", fits=[fit], steps=1).model
    np.savez("people.npz", shape=shape, scan=scan, distances=personal.sdf(scan))
    save_checkpoint(Path("vjointer.safetensors"), avatar.load_torch().vjointer, [{"steps": 3}])


if __name__ == "__main__":
    store_runs()
    store_people()
