"""Means, trends, coefficients, correlations and differences, with errors that allow for dependence."""
