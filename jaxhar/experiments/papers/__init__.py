"""Reproduces the papers' tables.

`published.csv` holds the papers' numbers, and one module per paper says which config each of its
model and setting names stands for. `plan` turns a request into trials, `run` trains them, `scores`
reads their results, and `tables` and `figures` set those beside the published ones.
"""
