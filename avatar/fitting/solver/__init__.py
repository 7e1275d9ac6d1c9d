"""Gauss-Newton fitting of a skinned proxy and then of the field, with its priors and starting guesses."""
