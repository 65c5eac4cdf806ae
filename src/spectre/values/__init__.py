"""Portable values, their digests and types, and the documents they arrive in."""
