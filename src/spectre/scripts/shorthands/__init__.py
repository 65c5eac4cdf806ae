"""Rewrites Python's shorthands in the plainer Python that the later passes know.

Each is rewritten only where the two mean the same. What is left as it was is refused later, with what to write.
"""
