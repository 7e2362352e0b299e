"""Stimulus for a check: directed and constrained-random vectors, and patterns of back-pressure and resets."""
