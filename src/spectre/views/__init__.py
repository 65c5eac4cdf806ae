"""What people read of a loop or a Program. The CLI and the console share these."""
