"""Viewers that run in a browser, on viser. They need the `view` extra."""

LOOPBACK, PORT = "127.0.0.1", 8080
