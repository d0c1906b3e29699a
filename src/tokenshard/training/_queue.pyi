"""Used from Cython alone."""
