"""What the host declares, as data."""
