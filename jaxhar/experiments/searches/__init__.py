"""Hyperparameter searches, which choose settings by their cost on validation data."""
