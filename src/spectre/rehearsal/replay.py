"""Replay: how a past loop would have gone under a changed Program."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from msgspec import Struct

from spectre.engine.computing import Identity
from spectre.engine.events import Event, Intent
from spectre.engine.state import Loop
from spectre.engine.transitions import Transition, input_of, status_of, walk
from spectre.engine.visits import call_node
from spectre.errors import Invalid, quote
from spectre.program.program import Program
from spectre.rehearsal.export import FullRecorder
from spectre.rehearsal.replayer import ProgramChange, Replayer
from spectre.rehearsal.tape import Tape
from spectre.values.canonical import digest_of
from spectre.values.portable import Record, Value, to_data
from spectre.views.summaries import error_of

Aspect = Literal["path", "effects", "outcome"]


class Difference(Record, frozen=True):
    """It holds names and no values, so that loops which differ in the same way can be grouped."""

    aspect: Aspect
    before: str
    after: str


class ReplayedLoop(Record, frozen=True):
    instance: str
    id: str
    work: str
    differences: tuple[Difference, ...]
    needs: str | None = None
    """The first call or signal that has no recording."""


class ReplayGroup(Record, frozen=True):
    verdict: Literal["changed", "needs_live"]
    work: str
    differences: tuple[Difference, ...]
    needs: str | None
    count: int
    example: ReplayedLoop


class ReplayReport(Struct):
    """Loops that are the same are only counted, so memory does not grow with them."""

    same: int = 0
    changed: list[ReplayedLoop] = []
    needs_live: list[ReplayedLoop] = []

    @property
    def total(self) -> int:
        return self.same + len(self.changed) + len(self.needs_live)

    def groups(self) -> list[ReplayGroup]:
        """Loops grouped by how they differ, the largest group first."""
        by_difference: dict[tuple[str, tuple[Difference, ...], str | None], list[ReplayedLoop]] = {}
        for loop in self.changed + self.needs_live:
            by_difference.setdefault((loop.work, loop.differences, loop.needs), []).append(loop)
        groups = [
            ReplayGroup("needs_live" if key[2] else "changed", *key, len(loops), loops[0])
            for key, loops in by_difference.items()
        ]
        return sorted(groups, key=lambda group: -group.count)

    def to_data(self) -> dict[str, Value]:
        data: dict[str, Value] = to_data(self)
        return data | {"total": self.total, "groups": to_data(self.groups())}


@dataclass
class _Run:
    """What is compared of a run: the nodes that it passed, the effects that it began, and its end."""

    program: Program
    path: list[str] = field(default_factory=list)
    effects: Counter[tuple[str, str]] = field(default_factory=Counter)
    loop: Loop = field(init=False)

    def follow(self, transitions: Iterable[Transition]) -> Iterator[Transition]:
        for before, event, after in transitions:
            self.loop = after
            self.path += after.trail
            if isinstance(event, Intent) and event.terms and (event.terms.has_effect or event.terms.writes_skill_state):
                operation = call_node(self.program, after, event.item).operation_ref
                self.effects[operation, digest_of(input_of(self.program, after, event.item))] += 1
            yield before, event, after

    @property
    def ending(self) -> str:
        error = error_of(self.program, self.loop)
        return f"{status_of(self.loop)} ({error.code})" if error else status_of(self.loop)


def compare(
    change: ProgramChange, journal: Iterable[Event], named: Identity
) -> tuple[tuple[Difference, ...], str | None]:
    """How a loop would differ, and what it would need that was not recorded. Formulas read `named` as `loop`."""
    past, present = _Run(change.old), _Run(change.new)
    recorder = FullRecorder(change.old, change.new, named)
    tape = Tape(recorder.record(past.follow(walk(change.old, journal))))
    try:
        replayer = Replayer(change, past.loop.input, tape, recorder.times)
    except Invalid as error:  # the new Program refuses the input, or has lost the node that a rerun began at
        code = "unknown_node" if error.code == "malformed_recording" else error.code
        return (Difference("outcome", past.ending, f"refused ({code})"),), None
    for _ in present.follow(replayer.play()):
        pass
    if replayer.need:  # the new run is unfinished, so compare only the path that it has taken
        return tuple(_other_path(past.path[: len(present.path)], present.path)), replayer.need.what
    return (*_other_path(past.path, present.path), *_other_effects(past, present), *_other_outcome(past, present)), None


def _other_path(past: list[str], present: list[str]) -> Iterator[Difference]:
    if fork := next((nodes for nodes in zip_longest(past, present) if nodes[0] != nodes[1]), None):
        yield Difference("path", *(f"to {quote(node)}" if node else "ends" for node in fork))


def _other_effects(past: _Run, present: _Run) -> Iterator[Difference]:
    if past.effects != present.effects:
        yield Difference("effects", _names(past.effects - present.effects), _names(present.effects - past.effects))


def _other_outcome(past: _Run, present: _Run) -> Iterator[Difference]:
    if past.ending != present.ending:
        yield Difference("outcome", past.ending, present.ending)
    elif digest_of(past.loop.output) != digest_of(present.loop.output):
        yield Difference("outcome", past.ending, f"{present.ending} with another output")


def _names(effects: Counter[tuple[str, str]]) -> str:
    """The operations that only one of two runs calls."""
    return ", ".join(sorted({quote(operation) for operation, _ in effects})) or "none"
