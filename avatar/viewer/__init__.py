"""Viewers that run in a browser, on viser. They need the `view` extra."""

from avatar.support.extras import require_extra

require_extra("view", "viser")
