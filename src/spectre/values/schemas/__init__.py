"""JSON Schemas that are safe to run: their references, their patterns, what they cost, and validation."""
