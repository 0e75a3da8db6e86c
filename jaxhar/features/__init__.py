"""Batches of windows, and the preprocessing and features that are computed from them."""
