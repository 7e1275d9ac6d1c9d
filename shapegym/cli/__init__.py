"""The `shapegym` program: one module a command."""

import sys
from collections.abc import Sequence

from avatar.support.commands import dispatch

COMMANDS = {
    "demo": "watch a trained humanoid do a task on several bodies",
    "train": "train a policy with PPO",
    "tracker": "train the tracker, or fine-tune it on a clip that it loses",
    "skills": "train a skill embedding on motion capture, or redraw the paper's figures",
    "evaluate": "measure a policy's success and motion quality on many bodies",
    "benchmark": "score a policy on unseen bodies and under perturbed dynamics",
    "play": "show a policy or a motion file in a window, a video or a film strip",
    "export": "write a policy as ONNX, or a body as MJCF",
}


def main(argv: Sequence[str] | None = None) -> None:
    if any(":" in word for word in (sys.argv[1:] if argv is None else argv)):
        sys.path.append("")  # my_module:MyTask-v0 may name a file in the working folder
    dispatch("shapegym", COMMANDS, argv)
