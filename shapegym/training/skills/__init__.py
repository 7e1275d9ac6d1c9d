"""Skill embeddings: track captured motion, then distil the tracker into a latent."""
