"""Regression on curves: a semi-metric makes them points, and the rest is a local fit."""
