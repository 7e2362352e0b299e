"""Stimulus for a check: random and directed vectors, and stall patterns."""
