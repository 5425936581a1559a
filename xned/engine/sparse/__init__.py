"""The losses that a sparse regression minimises."""
