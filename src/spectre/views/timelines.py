"""A stretch of a journal as a person reads it: one row for each call, with what went in and what came out."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from spectre.engine.events import CLOSED, CRASHED, Event
from spectre.engine.proposals import input_of
from spectre.engine.state import Loop
from spectre.errors import Invalid
from spectre.program.program import Program
from spectre.values.meter import charged
from spectre.values.moments import moment
from spectre.values.portable import Value
from spectre.views.excerpts import Remark
from spectre.views.history import HistoryEntry, entries
from spectre.views.reruns import asks_the_world
from spectre.views.scripts import plain_if_small

_OUTCOMES = ("result", "error", "unknown", "invalid_result")
_REPORTS = ("child_completed", "child_failed", "child_stopped")
_FAILURES = ("error", "invalid_result", "refused", "rejected", "formula_failed", "child_failed", "child_stopped")
_ANSWERS = ("signalled", "timed_out")
_ENTRY = 5_000  # units of work


class Position(NamedTuple):
    """An event's place in a journal: its commit, and its number within that."""

    revision: int
    number: int

    def __str__(self) -> str:
        return f"{self.revision}.{self.number}"


class Passage(NamedTuple):
    """A transition, and where it stands."""

    position: Position
    before: Loop
    event: Event
    after: Loop


class Row(Struct, frozen=True):
    key: str
    """It stays the same as the loop goes on."""
    entry: HistoryEntry
    has_input: bool = False
    input: Value = None


class Trail(NamedTuple):
    """Where a loop has been."""

    arrivals: Counter[str]
    links: set[tuple[str, str]]


class Timeline(Struct, frozen=True):
    rows: list[Row]
    trail: Trail
    steps: dict[str, int]
    """Each node's last step, in their order."""
    earlier: Position | None
    """Where it begins, unless that is the start."""
    later: Position | None
    """Where it ends, unless nothing follows."""

    @property
    def cause(self) -> Row | None:
        """The last failure of a step that no other attempt made good, or else the end of a later wait."""
        made_good = set()
        for row in reversed(self.rows):
            entry, visit = row.entry, (row.entry.step, row.entry.item)
            if entry.kind in _ANSWERS:
                return row
            if entry.kind in _FAILURES or (entry.kind in ("resolved", "unknown") and entry.code):
                if visit not in made_good:
                    return row
            elif entry.kind in ("result", "resolved"):
                made_good.add(visit)
        return None


def timeline(program: Program, passages: Sequence[Passage], late: Sequence[HistoryEntry], is_last: bool) -> Timeline:
    """Each intent is merged into its outcome. Computed values are left out, and so are arrivals but at waits."""
    rows: dict[str, Row] = {}
    path: list[str] = []
    steps: dict[str, int] = {}
    for passage in charged(passages, _ENTRY):
        for number, entry in enumerate(entries(program, *passage[1:])):
            if entry.kind == "arrived":
                path.append(entry.node)
                if entry.step:
                    steps.pop(entry.node, None)
                    steps[entry.node] = entry.step
            if _is_shown(program, entry):
                row = _row(program, passage, number, entry, rows)
                rows[row.key] = row
    first, last = passages[0], passages[-1]
    earlier = None if first.position == (1, 0) else first.position
    shown = list(rows.values())
    for entry in late:
        if (not earlier or entry.at >= moment(first.event.at)) and (is_last or entry.at <= moment(last.event.at)):
            index = next((index for index, row in enumerate(shown) if row.entry.at > entry.at), len(shown))
            shown.insert(index, Row(f"late-{entry.attempt_id}", entry))
    trail = _trail(program, path, last.after.node, is_whole=not earlier)
    return Timeline(shown, trail, steps, earlier, None if is_last else last.position)


def _is_shown(program: Program, entry: HistoryEntry) -> bool:
    return entry.kind != "computed" and (entry.kind != "arrived" or program.nodes[entry.node].kind == "wait")


def _row(program: Program, passage: Passage, number: int, entry: HistoryEntry, rows: dict[str, Row]) -> Row:
    key, is_tagged = f"{passage.position}.{number}", bool(entry.line and entry.work)
    entry = replace(entry, value=plain_if_small(entry.value)) if is_tagged else entry
    if entry.kind in ("child_started", *_REPORTS):
        key = f"child-{entry.step}-{entry.item}"
    elif entry.kind == "intent" or (entry.kind in _OUTCOMES and not entry.by):
        key = f"call-{entry.attempt_id}"
    if beginning := rows.get(key):
        # A lost attempt was given up long after it began, and both times matter.
        if entry.code in (CRASHED, CLOSED):
            return replace(beginning, key=f"lost-{entry.attempt_id}", entry=entry)
        return replace(beginning, entry=replace(entry, at=beginning.entry.at))
    if entry.operation is None and entry.work is None:
        return Row(key, entry)
    input = visit_input(program, passage.before, getattr(passage.event, "item", 0))
    return Row(key, entry, True, plain_if_small(input) if is_tagged else input)


def visit_input(program: Program, loop: Loop, item: int) -> Value:
    """A call that was refused may have none."""
    try:
        return input_of(program, loop, item)
    except Invalid as error:
        return Remark(f"it could not be made: {error.message}")


def _trail(program: Program, path: list[str], current: str, is_whole: bool) -> Trail:
    """A part of a journal also tells something of what came before it: the nodes on every way there."""
    arrivals = Counter(path)
    path = path if path[-1:] == [current] else [*path, current]  # it may not have arrived there yet
    links = set(pairwise(path))
    node, graph = path[0], program.graph
    while not is_whole and node != program.entry:
        above = graph.dominators[node]
        if all(each == above or graph.strictly_dominates(node, each) for each in graph.predecessors[node]):
            links.add((above, node))
        arrivals[above] = arrivals[above] or 1
        node = above
    return Trail(arrivals, links)


def rerun_point(program: Program, told: Timeline, node: str) -> str | None:
    """Where to rerun a loop that failed at this node, or None for the step that failed.

    A loop that chose to fail would choose so again, unless it goes back to where it last asked the world something.
    """
    if program.nodes[node].kind != "fail" or (told.cause and told.cause.entry.kind not in _ANSWERS):
        return None
    for name in reversed(told.steps):
        if asks_the_world(program.nodes[name]):
            return name
    return next(iter(told.steps), None)
