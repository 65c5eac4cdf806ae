"""All that the console serves, but for signing in and its static files."""

from spectre.server.console import actions, checks, instances, lists, loop, reruns

ROUTERS = (lists.router, loop.router, instances.router, checks.router, reruns.router, actions.router)
