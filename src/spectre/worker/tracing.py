"""The spans that start loops. They are journaled, so that a worker in any process can refer to them."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from spectre.engine.events import Started
from spectre.engine.state import derive
from spectre.worker.observers import Observer, safely


class ChildInfo(NamedTuple):
    """A child that is being started, under the span `span_id` of its parent."""

    instance: str
    loop_id: str
    work: str
    parent_id: str
    node: str
    item: int
    trace_id: str
    span_id: str


def span_of(started: Started) -> tuple[str, str]:
    """The ids of the trace and the span under which a loop's spans hang. Any process derives a root's alike."""
    if started.parent and started.parent.span:
        return started.parent.span
    trace_id = derive(started.nonce, "trace")
    return trace_id, trace_id[:16]


def span_for_child(observers: Iterable[Observer], child: ChildInfo) -> tuple[str, str]:
    """The observers that trace give it a span of its own. With none, it shares its parent's."""
    for observer in observers:
        if (ask := getattr(observer, "child_span", None)) and isinstance(found := safely(partial(ask, child)), str):
            return child.trace_id, found
    return child.trace_id, child.span_id


def current_traceparent(observers: Iterable[Observer]) -> str | None:
    """Ask the observers that trace, which have a method `traceparent`. This runs in the starter's own context."""
    for observer in observers:
        if (ask := getattr(observer, "traceparent", None)) and isinstance(found := safely(ask), str):
            return found
    return None
