"""What all fits share: the `Fit` class, its estimator protocol, error model and predictive distribution."""
