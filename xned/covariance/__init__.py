"""Covariance models on bare floats, and their estimation."""
