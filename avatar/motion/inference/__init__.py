"""What a motion file does not say: which joint is which, the rest pose, the up axis, the unit and the floor."""
