"""Tail bounds for weighted sums of near-epoch dependent fields."""
