"""Persistence: each query once, over a small dialect for each database."""
