"""Training bodies and poses, sampling, losses, metrics and export. Needs the `train` extra."""
