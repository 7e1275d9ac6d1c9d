"""What a fit minimises: one file for each kind of evidence, and one for the priors. See `term.Term`."""
