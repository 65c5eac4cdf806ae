"""Runtimes, Instances, and the worker that drives loops."""
