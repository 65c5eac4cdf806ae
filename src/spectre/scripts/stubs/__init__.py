"""The operations as typed Python, for an editor and for a model's prompt."""
