"""Separating a smooth trend from correlated errors by the restricted likelihood of their sum."""
