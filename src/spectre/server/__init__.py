"""An HTTP API and an operator's console over a Runtime."""

from spectre.errors import missing_extra

try:
    from spectre.server.app import create_app
except ModuleNotFoundError as error:
    raise missing_extra("server") from error

__all__ = ["create_app"]
