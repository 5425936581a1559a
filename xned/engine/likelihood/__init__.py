"""Compiled loops of the Vecchia likelihood."""
