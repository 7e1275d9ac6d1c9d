"""Watching policies and motions: in a window, as a video, or as a film strip."""
