"""Replay: how a past loop would have gone under a changed Program."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from msgspec import Struct

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Registry
from spectre.engine.events import Event, Intent
from spectre.engine.history import walk
from spectre.engine.state import Loop
from spectre.engine.transitions import input_of, status_of
from spectre.engine.views import error_of
from spectre.engine.visits import call_node
from spectre.errors import Invalid, quote
from spectre.program.program import Program
from spectre.rehearsal.export import recordings_of
from spectre.rehearsal.player import Player, Step
from spectre.rehearsal.recordings import Refusal, Tape
from spectre.values.canonical import digest_of
from spectre.values.portable import Record, Value, to_data

Aspect = Literal["path", "effects", "outcome"]


class Difference(Record, frozen=True):
    """Told in names alone, so that loops which differ alike have equal differences."""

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
        """Loops that differ alike, the largest group first."""
        alike: dict[tuple[str, tuple[Difference, ...], str | None], list[ReplayedLoop]] = {}
        for loop in self.changed + self.needs_live:
            alike.setdefault((loop.work, loop.differences, loop.needs), []).append(loop)
        groups = [
            ReplayGroup("needs_live" if key[2] else "changed", *key, len(loops), loops[0])
            for key, loops in alike.items()
        ]
        return sorted(groups, key=lambda group: -group.count)

    def to_data(self) -> dict[str, Value]:
        data: dict[str, Value] = to_data(self)
        return data | {"total": self.total, "groups": to_data(self.groups())}


@dataclass
class _Course:
    """What is compared of a run: the nodes that it passed, the effects that it began, and its end."""

    program: Program
    path: list[str] = field(default_factory=list)
    effects: Counter[tuple[str, str]] = field(default_factory=Counter)
    last: Loop | None = None

    def follow(self, steps: Iterable[Step]) -> Iterator[Step]:
        for before, event, after in steps:
            self.path += after.trail
            if isinstance(event, Intent) and event.terms and (event.terms.has_effect or event.terms.writes_skill_state):
                self.effects[
                    call_node(self.program, after).operation_ref, digest_of(input_of(self.program, after, event.item))
                ] += 1
            self.last = after
            yield before, event, after

    def ending(self, loop: Loop) -> str:
        error = error_of(self.program, loop)
        return f"{status_of(loop)}{f' ({error.code})' if error else ''}"


def compare(
    old: Program,
    journal: Iterable[Event],
    new: Program,
    limits: Limits,
    registry: Registry,
    computed: Mapping[str, Callable[[Value], Value]],
) -> tuple[tuple[Difference, ...], str | None]:
    """How a loop would differ, and what it would need that was not recorded."""
    past, present = _Course(old), _Course(new)
    recordings = list(recordings_of(old, past.follow(walk(old, journal))))
    assert past.last is not None
    unchanged = new == old
    tape = Tape(each for each in recordings if unchanged or not isinstance(each, Refusal))
    try:
        player = Player(new, past.last.input, limits, tape, registry, {} if unchanged else computed)
        for _ in present.follow(player.play()):
            pass
    except (Invalid, KeyError) as error:  # it refuses the input, or has lost the node that a rerun began at
        return (
            Difference("outcome", past.ending(past.last), f"refused ({getattr(error, 'code', 'unknown_node')})"),
        ), None
    differences = []
    need = player.need if not player.loop.end else None
    fork = next((pair for pair in zip_longest(past.path, present.path) if pair[0] != pair[1]), None)
    if fork and not (need and fork[1] is None):
        differences.append(Difference("path", *(f"to {quote(node)}" if node else "ends" for node in fork)))
    if need:
        what = f"the signal {quote(need.signal)}" if need.operation is None else quote(need.operation)
        return tuple(differences), f"{what} at {quote(need.node)}"
    if past.effects != present.effects:
        differences.append(
            Difference("effects", _names(past.effects - present.effects), _names(present.effects - past.effects))
        )
    before, after = past.ending(past.last), present.ending(player.loop)
    if before != after:
        differences.append(Difference("outcome", before, after))
    elif digest_of(past.last.output) != digest_of(player.loop.output):
        differences.append(Difference("outcome", before, f"{after} with another output"))
    return tuple(differences), None


def _names(effects: Counter[tuple[str, str]]) -> str:
    """The operations that only one of two runs calls."""
    return ", ".join(sorted({quote(operation) for operation, _ in effects})) or "none"
