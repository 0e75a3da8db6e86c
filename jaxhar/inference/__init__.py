"""Saved models, and prediction from them.

A recording passes through `inputs` (reading it in the model's channels, units and rate), `windows`
(cutting it), the model itself, `smoothing` and `timeline`. On the way, `units` and `novelty` check
it against the training data. `predictor` is the entry point that ties these together.
"""
