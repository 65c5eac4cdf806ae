"""The Model Context Protocol: a server's tools as operations, and an Instance's Works as tools."""

from spectre.errors import missing_extra

try:
    from spectre.mcp.tools import add_tools
except ModuleNotFoundError as error:
    raise missing_extra("mcp") from error

__all__ = ["add_tools"]
