"""All that the console serves, but for signing in and its static files."""

from spectre.server.console import actions, pages

ROUTERS = (pages.router, actions.router)
