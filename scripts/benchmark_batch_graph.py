"""Processor time of distances with gradients on one thread: sdf_batch.onnx on onnxruntime, against torch's autograd."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import torch

import avatar
from avatar.support.files import EXPORTED


def milliseconds(call: Callable[[], object]) -> float:
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        call()
        times.append(1000 * (time.process_time() - start))
    return min(times)


def main() -> None:
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, module = onnxruntime.InferenceSession(EXPORTED / "avatar/sdf_batch.onnx", options), avatar.load_torch()

    def autograd(points: torch.Tensor, *body: torch.Tensor) -> object:
        return torch.autograd.grad(module(points.requires_grad_(), *body).sum(), points)

    print("| bodies | points each | onnxruntime (ms) | torch (ms) |\n|---|---|---|---|")
    torch.manual_seed(0)
    for bodies, count in ((1, 100), (1, 10_000), (64, 100), (256, 16)):
        shape, pose = torch.randn(bodies, 96), module.pose_prior.decode(torch.randn(bodies, 32))
        points = module.joints(shape, pose)[:, torch.randint(24, (count,))] + 0.06 * torch.randn(bodies, count, 3)
        inputs = {"points": points, "shape": shape, "pose": pose, "translation": torch.zeros(bodies, 3)}
        arrays = {name: np.array(value.numpy()) for name, value in inputs.items()}
        ours, theirs = map(milliseconds, (partial(session.run, None, arrays), partial(autograd, *inputs.values())))
        print(f"| {bodies} | {count:,} | {ours:.1f} | {theirs:.1f} |")


if __name__ == "__main__":
    main()
