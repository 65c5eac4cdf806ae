"""The span that starts a loop. It is journaled, so that a worker in any process can link to it."""

from collections.abc import Iterable

from spectre.worker.observers import Observer, safely


def current_traceparent(observers: Iterable[Observer]) -> str | None:
    """Ask the observers that trace, which have a method `traceparent`. This runs in the starter's own context."""
    for observer in observers:
        if (ask := getattr(observer, "traceparent", None)) and isinstance(found := safely(ask), str):
            return found
    return None
