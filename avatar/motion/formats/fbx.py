"""The animations of FBX files, binary or text. ufbx parses them in another process, where a crash is only an error."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from avatar import skeleton
from avatar.motion.formats.animation import Animation
from avatar.motion.formats.keyframes import WIDTHS, Channel
from avatar.motion.formats.takes import STILL, Take

_AXES = ("+X", "-X", "+Y", "-Y", "+Z", "-Z", "+Y")  # in ufbx's order, which ends with "unknown"


class FbxFile:
    """Meshes, textures and the files that it refers to are not read."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def takes(self) -> list[Take]:
        found = enumerate(self._ask()[0]["takes"])
        return [Take(name or str(index), poses, change > STILL) for index, (name, poses, change) in found]

    def animation(self, index: int) -> Animation:
        scene, numbers = self._ask(str(index))
        nodes, channels = scene["nodes"], []
        for node, name, count in scene["channels"]:
            keys, numbers = np.split(numbers, [count * (1 + WIDTHS[name])])
            if count:
                keys = keys.reshape(count, -1)
                channels.append(Channel(node, name, keys[:, 0], np.roll(keys[:, 1:], int(name == "rotation"), axis=1)))
        saved = {name: np.array([node[name] for node in nodes]) for name in (*WIDTHS, "pre_and_post")}
        if not all(np.isfinite(values).all() for values in saved.values()):
            raise ValueError("a node's translation, rotation or scale is damaged")
        saved["rotation"] = np.roll(saved["rotation"], 1, axis=1)
        # Each is three angles in degrees, about the fixed X, Y and Z axes in turn.
        angles = np.radians(saved.pop("pre_and_post")).T
        x, y, z = skeleton.axis_angle_to_matrix(angles[..., None] * np.eye(3)[:, None, None])
        pre, post = z @ y @ x
        order = sorted(range(len(nodes)), key=lambda index: nodes[index]["depth"])
        return Animation(
            "FBX",
            [node["name"] or f"node {index}" for index, node in enumerate(nodes)],
            {index: nodes[index]["parent"] for index in order},
            saved,
            channels,
            {index for index, node in enumerate(nodes) if node["prop"]},
            up=_AXES[scene["up"]],
            unit=scene["unit"],
            binds={node: np.transpose(columns) for node, columns in scene["binds"] if np.isfinite(columns).all()},
            orients=skeleton.matrix_to_quaternion(pre @ post.mT),
            fps=scene["fps"],
            span=scene["span"],
        )

    def _ask(self, *arguments: str) -> tuple[dict[str, Any], np.ndarray]:
        worker = Path(__file__).with_name("fbx_worker.py")
        command = [sys.executable, "-P", "-S", str(worker), str(self.path), *arguments]
        seconds = 60 + self.path.stat().st_size // 200_000
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        try:
            done = subprocess.run(command, capture_output=True, timeout=seconds, env=environment)
        except subprocess.TimeoutExpired:
            raise ValueError(f"it is not readable FBX: the parser had not finished after {seconds} s") from None
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise ValueError(f"it is not readable FBX: the parser stopped with {cause}")
        text, _, numbers = done.stdout.partition(b"\n")
        if "error" in (result := json.loads(text)):
            raise ValueError(f"it is not readable FBX: {result['error']}")
        return result, np.frombuffer(numbers)
