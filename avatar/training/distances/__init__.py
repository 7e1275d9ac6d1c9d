"""Exact signed distances to meshes, on a CPU or a GPU."""
