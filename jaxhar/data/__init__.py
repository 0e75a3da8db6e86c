"""Reads data sets, cuts them into windows and splits them. It uses NumPy and never JAX."""
