"""Short ways to write what many tests need."""

import time

from spectre import Program

DONE = {"id": "done", "kind": "complete"}


def program(*nodes, budget=None, **fields):
    """A Program that starts at its first node. A `done` node is added if one is needed."""
    ended = any(node["id"] == "done" for node in nodes) or not any("done" in node.values() for node in nodes)
    data = {"id": "work", "version": 1, "entry": nodes[0]["id"], "nodes": [*nodes, *[DONE] * (not ended)]}
    return Program.from_data(data | {"budget": {"steps": 1000, "attempts": 1000} | (budget or {})} | fields)


def call(id, operation, next="done", kind="step", **fields):
    return {"id": id, "kind": kind, "operation_ref": operation, "next": next, **fields}


def eventually(condition, seconds=60):
    """Wait for `condition()` to be true, and return what it gave."""
    began = time.monotonic()
    while not (found := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never happened"
        time.sleep(min(max(waited / 10, 0.01), 0.05))  # asking takes CPU time from what is waited for
    return found


def reaches(instance, loop_id, *statuses):
    """The view of a loop, once it has one of these statuses."""
    return eventually(lambda: (view := instance.loop(loop_id)).status in statuses and view)
