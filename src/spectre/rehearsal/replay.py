"""Replay: how a past loop would have gone under a changed Program."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Literal

from msgspec import Struct

from spectre.engine.commands import status_of
from spectre.engine.computing import Identity
from spectre.engine.events import Event, Intent
from spectre.engine.proposals import input_of
from spectre.engine.state import Loop
from spectre.engine.transitions import Transition, walk
from spectre.engine.visits import call_node
from spectre.errors import Denied, Invalid, quote
from spectre.program.program import Program
from spectre.rehearsal.approvals import Host, PastAnswers, RuleKind, StoppedCall
from spectre.rehearsal.export import FullRecorder
from spectre.rehearsal.replayer import Past, ProgramChange, Replayer
from spectre.rehearsal.stand_in import Role
from spectre.rehearsal.tape import Owner, Tape
from spectre.skills.skill import Skill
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
    """The first call, signal or approval that has no recording."""
    stopped_calls: tuple[StoppedCall, ...] = ()
    """All that the tree made and the rules would now stop, though a replay ends at the first."""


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
    """What is compared of one loop: the nodes that it passed, the effects that it began, and its end."""

    program: Program
    path: list[str] = field(default_factory=list)
    effects: Counter[tuple[str, str]] = field(default_factory=Counter)
    loop: Loop = field(init=False)

    def follow(self, transition: Transition) -> Transition:
        _, event, self.loop = transition
        self.path += self.loop.trail
        if isinstance(event, Intent) and event.terms and (event.terms.has_effect or event.terms.writes_skill_state):
            operation = call_node(self.program, self.loop, event.item).operation_ref
            self.effects[operation, digest_of(input_of(self.program, self.loop, event.item))] += 1
        return transition

    @property
    def ending(self) -> str:
        error, status = error_of(self.program, self.loop), "blocked" if self.loop.children else status_of(self.loop)
        return f"{status} ({error.code})" if error else status


class PastLoop:
    """One loop of a finished tree, read from its journal. Its formulas read `named` as `loop`."""

    def __init__(
        self,
        old: Program,
        new: Program,
        journal: Iterable[Event],
        named: Identity,
        host: Host,
        within: Owner = None,
        skill: Skill | None = None,
    ) -> None:
        self.within, self.run, recorder = within, _Run(old), FullRecorder(old, new, named, within)
        self._host, self._id = host, str(named["id"])
        self.stopped_calls: dict[tuple[int, int], StoppedCall] = {}
        """By step and item, since a visit may have several attempts."""
        self.recordings = list(recorder.record(map(self._follow, walk(old, journal))))
        self.answers = recorder.answers.values()
        self.past = Past(old, skill, recorder.times, recorder.begun)
        if within:
            del self.run.loop  # only the root's end is compared

    def _follow(self, transition: Transition) -> Transition:
        loop, event, _ = transition
        if isinstance(event, Intent):
            operation = call_node(self.run.program, loop, event.item).operation_ref
            if self._host.authority.rules_on(operation) and (rule := self._stopping_rule(loop, event, operation)):
                item = event.item if loop.fan else None
                stopped = StoppedCall(self._id, loop.node, loop.visit, item, operation, rule)
                self.stopped_calls.setdefault((loop.visit, event.item), stopped)
        return self.run.follow(transition)

    def _stopping_rule(self, loop: Loop, intent: Intent, operation: str) -> RuleKind | None:
        try:
            held = self._host.held(operation, input_of(self.run.program, loop, intent.item), intent.at)
        except Denied:
            return "allow_if"
        except Invalid:  # the operation no longer takes this input, and the replay says so
            return None
        return "require_approval" if held and intent.item not in loop.approved else None


def compare(change: ProgramChange, loops: Sequence[PastLoop]) -> tuple[tuple[Difference, ...], str | None]:
    """How a tree would differ, and what it would need that was not recorded."""
    past = {each.within: each.run for each in loops}
    tape = Tape(recording for each in loops for recording in each.recordings)
    answers = PastAnswers((each.within, answer) for each in loops for answer in each.answers)
    known = {each.within: each.past for each in loops}
    try:
        replayer = Replayer(change, past[None].loop.input, tape, known, answers, Role())
    except Invalid as error:  # the new Program refuses the input, or has lost the node that a rerun began at
        code = "unknown_node" if error.code == "malformed_recording" else error.code
        return (Difference("outcome", past[None].ending, f"refused ({code})"),), None
    present: dict[Owner, _Run] = {}
    for player, transition in replayer.play():
        if player.owner not in present:
            present[player.owner] = _Run(player.program)
        present[player.owner].follow(transition)
    paths = tuple(islice(_other_paths(past, present, is_cut_short=replayer.need is not None), 1))
    if replayer.need:
        return paths, replayer.need.what
    return (*paths, *_other_effects(past, present), *_other_outcome(past[None], present[None])), None


def _other_paths(past: dict[Owner, _Run], present: dict[Owner, _Run], is_cut_short: bool) -> Iterator[Difference]:
    """Descendants' forks come first, since they may have caused their ancestors'.

    Of a run that was cut short, only the path that it has taken is compared.
    """
    for owner in reversed(present):
        now, then = present[owner], past.get(owner)
        if then is None:
            continue
        path = then.path[: len(now.path)] if is_cut_short and now.loop.end is None else then.path
        if fork := next((nodes for nodes in zip_longest(path, now.path) if nodes[0] != nodes[1]), None):
            yield Difference("path", _way(fork[0], then, owner), _way(fork[1], now, owner))


def _way(node: str | None, run: _Run, owner: Owner) -> str:
    where = f"line {run.program.lines[node]}" if node and node in run.program.lines else quote(node or "")
    return (f"to {where}" if node else "ends") + (f" in {quote(run.program.id)}" if owner else "")


def _other_effects(past: dict[Owner, _Run], present: dict[Owner, _Run]) -> Iterator[Difference]:
    then, now = (Counter(each for run in runs.values() for each in run.effects.elements()) for runs in (past, present))
    if then != now:
        yield Difference("effects", _names(then - now), _names(now - then))


def _other_outcome(past: _Run, present: _Run) -> Iterator[Difference]:
    if past.ending != present.ending:
        yield Difference("outcome", past.ending, present.ending)
    elif digest_of(past.loop.output) != digest_of(present.loop.output):
        yield Difference("outcome", past.ending, f"{present.ending} with another output")


def _names(effects: Counter[tuple[str, str]]) -> str:
    """The operations that only one of two runs calls."""
    return ", ".join(sorted({quote(operation) for operation, _ in effects})) or "none"
