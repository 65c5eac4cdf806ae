"""The operator's console: pages and forms over the Runtime."""
