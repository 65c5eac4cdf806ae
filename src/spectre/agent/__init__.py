"""The host's registry, and the only code that calls an operation."""
