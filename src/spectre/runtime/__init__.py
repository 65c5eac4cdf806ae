"""The Runtime and its Instances: what a host calls."""
