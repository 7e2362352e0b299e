"""What the cores are made from: counters, pipes, spans of numbers, memories and probes."""
