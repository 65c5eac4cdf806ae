"""Spectre beside its last release, DBOS, LangGraph and Burr, at full durability."""
