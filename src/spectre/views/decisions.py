"""What a person is asked to decide, and how a decision ended."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from spectre.engine.computing import Identity, scope_of, surroundings_of
from spectre.engine.controls import blocked_attempts
from spectre.engine.state import Loop
from spectre.engine.visits import call_node
from spectre.errors import Invalid
from spectre.formulas.evaluation import evaluate as evaluate_formula
from spectre.program.expressions import Expression, Object, Source, evaluate, formulas_in, sources_in
from spectre.program.graph import postorder
from spectre.program.nodes import Each, EachWork, Node, Parallel
from spectre.program.program import Program
from spectre.values.meter import charged
from spectre.values.paths import Path
from spectre.values.portable import Value
from spectre.views.excerpts import Remark
from spectre.views.history import HistoryEntry, entries
from spectre.views.summaries import waiting_of
from spectre.views.timelines import Passage, visit_input

LATER = Remark("not known yet")
APPROVAL_KEYS = ("approved", "approve")
_ENDINGS = {
    "signalled": "Answered",
    "approved": "Approved",
    "rejected": "Rejected",
    "timed_out": "Timed out",
    "stop_requested": "Stopped",
    "resolved": "Recorded as having happened",
    "retry_ordered": "Another attempt was ordered",
    "result": "Its result came late",
}
SHOWN_CALLS = 3
_NODE = 2_000  # units of work


class Call(NamedTuple):
    name: str
    """Of its operation or its Work."""
    input: Value
    is_for_each: bool = False
    """`input` is then the list of items."""


def open_decisions(loop: Loop) -> set[str]:
    """The ids by which an answer or a resolution may name what the loop needs now."""
    waiting = waiting_of(loop, most_bytes=0)
    return {*([waiting.wait_id, *waiting.signals.values()] if waiting else ()), *blocked_attempts(loop)}


def call_in_doubt(program: Program, loop: Loop) -> list[Call]:
    """That of its first blocked visit, if it has one."""
    items = sorted(item for item, visit in loop.visits.items() if visit.phase == "blocked")[:1]
    return [Call(call_node(program, loop, item).operation_ref, visit_input(program, loop, item)) for item in items]


def calls_ahead(program: Program, loop: Loop, named: Identity, harmless: set[str]) -> list[Call]:
    """The calls after a wait that are not `harmless`, with as much of their input as nothing can still change.

    The first of each path come before later ones. There is one more than a card shows, if there are more.
    """
    graph = program.graph
    is_call = {name: _matters(node, harmless) for name, node in charged(program.nodes.items(), _NODE)}
    onward = {name: [] if is_call[name] else targets for name, targets in graph.successors.items()}
    following = postorder(graph.successors, [loop.node])[::-1]
    nearest_first, ahead = dict.fromkeys([*postorder(onward, [loop.node])[::-1], *following]), set(following)
    calls: list[Call] = []
    for name in [name for name in nearest_first if is_call[name]][: SHOWN_CALLS + 1]:
        back = {**graph.predecessors, name: [], loop.node: []}
        between = ahead.intersection(postorder(back, graph.predecessors[name])) - {name}
        written = [path for each in between for path in program.nodes[each].writes().values()]
        calls += _calls_of(program, program.nodes[name], _Foresight(loop, named, written))
    return calls[: SHOWN_CALLS + 1]


def _matters(node: Node, harmless: set[str]) -> bool:
    return bool(node.works()) or any(
        not (name in harmless or name.startswith("core.")) for name in node.calls().values()
    )


class _Foresight(NamedTuple):
    loop: Loop
    named: Identity
    written: list[Path]

    def value(self, expression: Expression) -> Value:
        if isinstance(expression, Object):
            return {key: self.value(inner) for key, inner in expression.fields.items()}
        if not all(map(self._is_settled, sources_in(expression))):
            return LATER
        scope, surroundings = scope_of(self.loop) | {"loop": self.named}, surroundings_of(self.loop, 0)
        try:
            computed = [evaluate_formula(formula, scope, surroundings) for formula in formulas_in(expression)]
            value = evaluate(expression, scope, computed)
        except Invalid:
            return LATER
        return LATER if surroundings.read_clock or surroundings.made_ids else value

    def _is_settled(self, read: Source) -> bool:
        if read.source != "state":
            return read.source == "input"
        return all(path[: len(read.path)] != read.path[: len(path)] for path in charged(self.written, 100))


def _calls_of(program: Program, node: Node, foresight: _Foresight) -> Iterator[Call]:
    for step in program.branch_steps[node.id][: SHOWN_CALLS + 1] if isinstance(node, Parallel) else [node]:
        (name,) = (step.calls() | step.works()).values()
        if isinstance(step, Each | EachWork):
            yield Call(name, foresight.value(step.items), is_for_each=True)
        else:
            yield Call(name, foresight.value(step.reads()["input"]))


class Ending(NamedTuple):
    """How a decision ended."""

    what: str
    by: str | None
    at: datetime
    value: Value


def ending_of(program: Program, passages: Sequence[Passage], decision: str) -> Ending | None:
    """`decision` is a wait's id or an attempt's. One that can be open again gives its last ending."""
    for _, before, event, after in reversed(passages):
        if decision in open_decisions(before) and decision not in open_decisions(after):
            entry = next(entries(program, before, event, after), None)
            return ending_told_by(entry) if entry else None
    return None


def ending_told_by(entry: HistoryEntry) -> Ending:
    what, value = _ENDINGS.get(entry.kind, "Settled"), entry.value
    if entry.kind == "signalled" and type(value) is bool and is_approval(entry.code):
        what, value = "Approved" if value else "Rejected", None
    elif entry.kind == "signalled" and type(value) is dict:
        if key := next((key for key in APPROVAL_KEYS if type(value.get(key)) is bool), None):
            what = "Approved" if value[key] else "Rejected"
            value = {name: member for name, member in value.items() if name != key} or None
    elif entry.kind == "resolved" and entry.code:
        what, value = "Recorded as not having happened", entry.message
    elif entry.kind == "rejected":
        value = entry.message
    return Ending(what, entry.by, entry.at, value)


def is_approval(signal: str | None) -> bool:
    """Whether yes and no, as answers to this signal, mean approve and reject."""
    return signal in ("approval", *APPROVAL_KEYS)
