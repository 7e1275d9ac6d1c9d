"""Clips as references for each body, cached on disk."""
