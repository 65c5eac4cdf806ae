"""Spectre beside DBOS, LangGraph and Burr, at full durability."""
