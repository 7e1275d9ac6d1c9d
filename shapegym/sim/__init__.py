"""Batched physics, and the state that tasks read from it."""
