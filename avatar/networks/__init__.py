"""The avatar in torch, differentiable on a CPU or GPU. Needs the `train` extra."""
