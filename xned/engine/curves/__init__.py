"""Local fits among points with many coordinates."""
