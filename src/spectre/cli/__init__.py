"""The `spectre` command: a thin layer over the public Runtime."""
