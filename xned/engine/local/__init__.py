"""Local polynomials: windows, their moments, the solve, and the faster routes to the same result."""
