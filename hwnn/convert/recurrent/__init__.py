"""Importing recurrent models, as networks that take one time step per vector.

A reader describes one step with the vectors of `steps`, which schedules it as a chain of float layers.
`sequences` reads the user's data, `quantisation` rounds the chain, and `importing` searches for its widths.
"""
