"""The rules of activation, state branches, retention and lifecycle."""
