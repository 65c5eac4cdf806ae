"""The Program: a workflow as a normalized, finite graph."""
