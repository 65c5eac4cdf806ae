"""The engine, fed from recordings instead of operations."""
