"""Loops for linear models of series: aggregation, the Kalman filter, and Kendall's statistics."""
