"""Fitting labelled points: a pose detector's keypoints in 2D or 3D, and motion capture markers."""
