"""The loops behind covariance models and Moran's test."""
