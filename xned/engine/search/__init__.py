"""Spatial search: Z-order sorting, a bounding-box tree, nearest neighbours and pairs."""
