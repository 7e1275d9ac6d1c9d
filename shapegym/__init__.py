"""Humanoid control environments in many body shapes."""
