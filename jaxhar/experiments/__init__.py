"""Turns configs into run folders: single runs, sweeps, searches and the papers' tables."""
