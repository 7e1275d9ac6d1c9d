"""Fit a scan of each format and follow the given pages, in the current folder. `.ci/lowest` runs this."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image
from pypcd4 import PointCloud

import avatar
from avatar.fitting.inputs.cloud_files import READERS


def fit_each_format() -> None:
    model = avatar.load()
    mesh = model.mesh(spacing=0.02)
    points = np.asarray(trimesh.sample.sample_surface(mesh, 500, seed=0)[0])
    for suffix in (".glb", ".obj", ".ply", ".stl"):
        mesh.export(f"scan{suffix}")
    np.save("scan.npy", points)
    np.savetxt("scan.xyz", points)
    np.savetxt("scan.txt", points, delimiter="\t")
    np.savetxt("scan.csv", points[:, ::-1], delimiter=",", header="z,y,x", comments="")
    np.savetxt("scan.pts", points, header=str(len(points)), comments="")
    PointCloud.from_xyz_points(points).save("scan.pcd")
    Image.fromarray(np.full((48, 64), 2000, np.uint16)).save("wall.png")
    assert avatar.read_scan("wall.png", intrinsics=(50, 50, 32, 24)).total == 48 * 64
    for suffix in READERS.keys() - {".png"}:
        fit = avatar.fit(avatar.read_scan(f"scan{suffix}", 500))
        assert fit.success, f"{suffix}: {fit.reason}"
        joints = fit.to_scan(model.joints(fit.shape, fit.pose, fit.translation))
        error = np.linalg.norm(joints - model.joints(), axis=1).mean()
        print(f"scan{suffix}: joints within {1000 * error:.1f} mm on average", flush=True)
        assert error < 0.02


def run_command(command: str) -> None:
    """It must succeed, or say in one line which extra it needs."""
    print(command, flush=True)
    done = subprocess.run(command, shell=True, stderr=subprocess.PIPE, text=True, timeout=120)
    needs_extra = re.search(r"pip install '\.\[\w+\]'\s*$", done.stderr) and "Traceback" not in done.stderr
    assert done.returncode == 0 or needs_extra, done.stderr


def follow(page: str) -> None:
    """Run a page's Python and its uses of our two programs, in order and as written."""
    blocks = re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", page.replace("scripts/demo", "shapegym demo"))
    assert blocks, "the page shows no code"
    for language, block in blocks:
        if language == "python":
            subprocess.run([sys.executable, "-c", block], check=True, timeout=120)
        else:
            for command in re.findall(r"(?m)^(?:avatar|shapegym) .*", block.replace("\\\n", " ")):
                run_command(command)


if __name__ == "__main__":
    fit_each_format()
    for path in sys.argv[1:]:
        follow(Path(path).read_text(encoding="utf-8"))
