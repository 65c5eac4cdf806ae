"""From a `def` to a graph of instructions, with the other `def`s that it calls in line."""
