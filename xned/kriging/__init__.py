"""Local kriging: the field itself, with a covariance model chosen for predictive error."""
