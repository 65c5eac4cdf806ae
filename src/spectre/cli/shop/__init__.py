"""The example shop, which `spectre demo` runs and `spectre init` copies out."""
