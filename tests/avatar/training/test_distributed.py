"""Both long jobs in two processes on loopback. Run as a script, this file is what each process does."""

import os
import signal
import socket
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

import avatar
from avatar.support import distributed
from avatar.support.checkpoints import read_record
from avatar.training.loop import read_network
from shapegym.training.folder import CHECKPOINT_FILE


def launch(folder, *args):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *address, __file__]
    return subprocess.Popen([*command, *map(str, args)], cwd=folder)


def assert_identical_after_different_samples(job, folder):
    try:
        assert job.wait(600) == 0
    finally:
        job.terminate()
    first, second = (torch.load(folder / f"{rank}.pt") for rank in range(2))
    assert first["gradients"] and first["weights"]
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    for (own, mean), (other, same) in zip(first["gradients"], second["gradients"], strict=True):
        assert not torch.equal(own, other) and torch.equal(mean, same)
        torch.testing.assert_close(mean, (own + other) / 2)


def test_skills_resume_after_a_process_is_killed_and_end_identical(tmp_path):
    (tmp_path / "clips").mkdir()
    poses = np.zeros((90, 24, 3))
    poses[:, 16, 2], poses[:, 17, 2] = -0.9 + 0.3 * np.sin(np.arange(90) / 8), 1.2
    avatar.write_motion(avatar.Motion(poses, np.tile([0, 0.97, 0], (90, 1)), 30), tmp_path / "clips/wave.npz")
    command, checkpoint = (
        ["shapegym", "skills", "train", "--out", "run", "--workers", 1],
        tmp_path / "run" / CHECKPOINT_FILE,
    )
    small = "--clips clips --shapes 1,1 --envs 32 --tracker-hidden 32 --student-hidden 32 --checkpoint-seconds 0"
    job = launch(tmp_path, *command, *small.split(), "--minutes", 5)
    while not checkpoint.exists():
        assert job.poll() is None
        time.sleep(0.1)
    os.kill(int((tmp_path / "1.pid").read_text()), signal.SIGKILL)
    assert job.wait(120) != 0

    reached = read_record(checkpoint)["samples"]["tracker"]
    job = launch(tmp_path, *command, "--resume", "--tracker-samples", reached + 640, "--student-samples", 640)
    assert_identical_after_different_samples(job, tmp_path)
    assert read_record(checkpoint)["samples"] == {"tracker": reached + 640, "student": 640}


def test_the_avatars_networks_end_identical(smpl_file, amass_folder, tmp_path):
    source = ["--smpl", smpl_file, "--motions", amass_folder, "--bodies", 20]
    short = ["--stages", "data", "vjointer", "sdf", "--steps", 3, "--batch", 1, "--width", 16, "--device", "cpu"]
    assert_identical_after_different_samples(launch(tmp_path, "avatar", "train", "run", *source, *short), tmp_path)
    assert [(entry["steps"], entry["processes"]) for entry in read_network(tmp_path / "run/sdf.safetensors")[1]] == [
        (3, 2)
    ]


def _record_a_process(program, *args):
    """Run a command, and keep its networks' final weights and some gradients before and after their exchange."""
    rank, average, gradients, networks = os.environ["RANK"], distributed.average, [], {}
    Path(f"{rank}.pid").write_text(str(os.getpid()))

    def watched(tensors):
        tensors = [tensor for tensor in tensors if tensor is not None]
        before = torch.cat([tensor.flatten()[:50].float() for tensor in tensors])
        average(tensors)
        if sys._getframe(1).f_code.co_name in ("descend", "step"):
            gradients.append((before, torch.cat([tensor.flatten()[:50].float() for tensor in tensors])))

    def note(module, name, value):
        if type(module).__name__ in ("TrackerLearner", "StudentLearner", "PartField", "Autoencoder"):
            networks[id(module)] = module

    distributed.average = watched
    torch.nn.modules.module.register_module_buffer_registration_hook(note)
    import_module(f"{program}.cli").main(args)
    torch.save({"weights": [each.state_dict() for each in networks.values()], "gradients": gradients}, f"{rank}.pt")


if __name__ == "__main__":
    _record_a_process(*sys.argv[1:])
