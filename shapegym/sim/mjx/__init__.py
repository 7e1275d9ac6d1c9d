"""Simulations on MJX. Needs the `gpu` extra."""
