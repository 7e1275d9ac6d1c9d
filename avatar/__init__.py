"""A learned, poseable signed distance field of the human body."""

from avatar.motion import Motion, read_motion, write_motion

__all__ = ["Motion", "read_motion", "write_motion"]
