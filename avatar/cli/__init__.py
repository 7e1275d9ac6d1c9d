"""The `avatar` program: one module a command."""

from collections.abc import Sequence

from avatar.support.commands import dispatch

COMMANDS = {
    "mesh": "write a body as OBJ, PLY, STL, GLB or PNG",
    "animate": "write a body performing a motion as a skinned GLB",
    "measure": "print the height, weight, lengths and girths of a shape, a fit or a scan",
    "fit": "find the shape, pose and placement of the person in a point cloud or mesh",
    "track": "follow a person through a folder of point clouds, and write the motion",
    "keypoints": "fit a body to a pose detector's keypoints or to markers, and write the motion",
    "finetune": "make a personal avatar from raw or clothed scans",
    "view": "shape, animate, slice and export a body in a browser",
    "train": "train an avatar on Anny's bodies or on your own SMPL model",
    "evaluate": "score an avatar, or any distance or occupancy function, on unseen bodies",
    "export": "write a training run as ONNX files with a model card",
    "motions": "inspect a motion file, or download the training clips",
}


def main(argv: Sequence[str] | None = None) -> None:
    dispatch("avatar", COMMANDS, argv)
