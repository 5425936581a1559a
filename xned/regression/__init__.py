"""Fits: local polynomials, the choice of their windows, and what they give."""
