"""Dask graphs over the engine: blocks, reductions, and tiles with halos."""
