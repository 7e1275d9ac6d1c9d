"""Training the tracker, which follows any clip on any body."""
