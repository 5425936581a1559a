"""High-dimensional regression with variable selection and dimension reduction."""
