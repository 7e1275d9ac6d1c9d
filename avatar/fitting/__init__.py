"""Fitting the avatar to scans: one cloud, a sequence of them, fine-tuning, and collisions."""
