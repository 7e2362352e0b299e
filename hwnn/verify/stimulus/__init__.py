"""Stimulus for a check: input vectors, and scripts of back-pressure and resets (`stall_patterns`).

Start at `vectors`, which numbers the rows of data, the directed vectors and the `constrained_random` ones.
`directed` seeks each layer's corner cases: `corners` finds the sums that matter, `goals` measures the
distance to them, and `search` or `hill_climbing` finds inputs that reach them. `sequences` does so for
networks with state.
"""
