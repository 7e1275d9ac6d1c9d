"""Gauss-Newton fitting of a skinned proxy and then of the field: a list of terms, minimised within joint limits."""
