"""Kriging: which sites a target uses, and their weights."""
