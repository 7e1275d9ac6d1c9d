"""A learned, poseable signed distance field of the human body."""
