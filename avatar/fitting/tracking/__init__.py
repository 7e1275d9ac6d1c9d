"""One shape and a smooth motion from a sequence of scans."""
