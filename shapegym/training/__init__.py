"""Training: the PPO recipes, skill embeddings, checkpoints and export. Needs the `train` extra."""
