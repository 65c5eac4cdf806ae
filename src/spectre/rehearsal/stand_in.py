"""The worker's part in a rehearsal: it holds a loop, applies its events, and proposes what a worker would journal."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from spectre.contracts.authority import Limits
from spectre.engine.approvals import Unapproved
from spectre.engine.commands import Command, commands, later_branches
from spectre.engine.computing import compute_initial
from spectre.engine.events import (
    ENGINE,
    Amended,
    Asked,
    Computed,
    Event,
    Intent,
    Parentage,
    Proceeded,
    Refused,
    Requested,
    Resolved,
    Signalled,
    Started,
    Unfunded,
)
from spectre.engine.input_checks import InputCheck
from spectre.engine.proposals import argument_for, input_of, propose
from spectre.engine.state import Loop
from spectre.engine.transitions import Transition, begin, check_start, judge
from spectre.engine.visits import call_node, target_of
from spectre.errors import Invalid, quote
from spectre.program.nodes import Repeat
from spectre.program.program import Program
from spectre.rehearsal.allowance import Allowance
from spectre.rehearsal.approvals import Host
from spectre.rehearsal.calls import terms_of
from spectre.rehearsal.recordings import (
    Call,
    Resolution,
    Start,
)
from spectre.rehearsal.setting import NAME, Setting
from spectre.rehearsal.tape import Owner, Place, Question, Tape, item_of, name_of
from spectre.values.canonical import digest_of
from spectre.values.meter import uncounted
from spectre.values.portable import Value, measure


class Role(Struct, frozen=True):
    """Where a loop stands in its tree. By default it is the root."""

    owners: tuple[Owner, ...] = (None,)
    """Whose recordings answer it: its own, and then those that its ancestors' were not exported for."""
    nonce: str = NAME
    parent: Parentage | None = None
    setting: Setting = field(default_factory=Setting)


class StandIn:
    """It runs the real engine under a worker's allowances. A `Player` chooses what happens next."""

    def __init__(
        self,
        program: Program,
        input: Value,
        limits: Limits,
        max_value_bytes: int | None,
        tape: Tape,
        host: Host,
        role: Role,
    ) -> None:
        self.program, self.tape, self.host, self.registry = program, tape, host, host.registry
        self.owner, self._owners = role.owners[0], role.owners
        start = tape.start(self.owner) or Start()
        self.setting, self._allowance = role.setting, Allowance(max_value_bytes)
        self.setting.take(start)
        started = Started(
            self.setting.now, ENGINE, role.nonce, limits, input, max_value_bytes=max_value_bytes, parent=role.parent
        )
        self.loop = self._allowance.apart(partial(self._begin, started, start))
        self._arrivals: Counter[str] = Counter()
        self._questions: dict[int, Question] = {}
        self._lenders: dict[int, Owner] = {}
        """By item, the other loop whose recordings answer it."""

    @property
    def place(self) -> Place:
        return Place.of(self.loop, self._arrivals)

    def _begin(self, started: Started, start: Start) -> Loop:
        program, nodes, input = self.program, self.program.nodes, started.input
        if self.tape.start(self.owner):
            self.tape.use(start)
        if origin := start.origin:
            if origin.node not in nodes:
                raise self.tape.fault(start, f"the Program has no node {quote(origin.node)} to rerun from")
            # Drop the counters of repeats that a changed Program has lost: the engine expects each to exist.
            kept = {name: count for name, count in origin.counters.items() if isinstance(nodes.get(name), Repeat)}
            started = replace(started, origin=replace(origin, counters=kept))
        else:
            check_start(program, input)
            if program.has_initial_formulas:
                computed, _ = compute_initial(program, input, self.setting.of_start(), self.setting.identity)
                check_start(program, input, computed)
                started = replace(started, computed=computed)
        loop = begin(program, started)
        if started.max_value_bytes:
            measure(input, "input")
            measure(loop.state.value, "the initial state")
        return loop

    def _apply(self, event: Event) -> Transition:
        """Apply an event as if the loop were paused, so that it halts between nodes, where a control may come."""
        before, allowance = self.loop, self._allowance
        metered = allowance.apart if isinstance(event, Amended | Signalled | Resolved) else allowance.within_step
        if isinstance(event, Proceeded) or (isinstance(event, Computed) and event.item is None):
            event, self.loop = metered(partial(judge, self.program, before, event))
            self._arrivals.update(self.loop.trail)
        else:
            event, halted = metered(partial(judge, self.program, replace(before, paused=True), event))
            self.loop = replace(halted, paused=False)
        allowance.renew(before, self.loop)
        if not self.loop.arrived or isinstance(event, Amended):  # until its first intent, a visit's input may change
            self._questions.clear()
            self._lenders.clear()
        return before, event, self.loop

    # What the engine asks.

    def _call_command(self, item: int) -> Command | None:
        asked = commands(self.program, self.loop) + later_branches(self.program, self.loop)
        return next((each for each in asked if each.kind in ("call", "spawn") and each.item == item), None)

    def _propose(self, command: Command) -> Intent | Refused | Requested | Unfunded | Asked:
        """What a worker would journal for a command."""
        if command.kind == "reconcile":
            return Asked(0, command.item)
        loop, item = self.loop, command.item
        if visit := loop.visits.get(item):  # only a recording can say that a redeploy made its terms stricter
            answer = next(self._answers(item), None)
            terms = answer.terms if isinstance(answer, Call) and answer.terms else visit.terms
        else:
            terms = terms_of(call_node(self.program, loop, item), self._answers(item), self.registry)
        if obstacle := self._first_obstacle():
            return obstacle
        prepare, checked = partial(self._check_input, item), len(loop.fan.items) if loop.fan else 0
        event, _ = self._allowance.apart(
            lambda: propose(
                self.program, loop, item, 0, terms=terms, limits=loop.limits, prepare=prepare, checked=checked
            )
        )
        if loop.fan and isinstance(event, Requested):  # one request covers all the items that are left
            obstacle = self._check_items() or event
            return replace(obstacle, item=item) if isinstance(obstacle, Refused) else obstacle
        return event

    def _first_obstacle(self) -> Refused | Requested | None:
        """What keeps all the items from starting."""
        return self._check_items() if self.loop.fan and not self.loop.fan.has_begun else None

    def _check_items(self) -> Refused | Requested | None:
        """Each has its own allowance."""
        inputs = InputCheck(self.loop, is_skipped=False)
        while not inputs.is_done:
            check = partial(self._check_input, inputs.checked)
            self._allowance.apart(partial(inputs.check_next, self.program, self.loop, 0, check))
        return inputs.fault or inputs.request(0)

    def _checked_input(self, item: int) -> Any:
        """What `_check_input` gives, or a `Refused`."""
        check = partial(self._check_input, item)
        return self._allowance.apart(partial(argument_for, self.program, self.loop, item, 0, check))

    def _check_input(self, item: int, input: Value) -> Any:
        operation = call_node(self.program, self.loop, item).operation_ref
        self.host.check(operation, input)
        call = self.host.held(operation, input, self.setting.now) if self._asks_the_rules() else None
        return Unapproved(input, call) if call else input

    def _asks_the_rules(self) -> bool:
        """An export has on record what the rules of its day said."""
        return self.owner not in self.tape.exported

    def _answers(self, item: int) -> Iterator[Call | Resolution]:
        try:
            owners = (self._lenders[item],) if item in self._lenders else self._owners
            return self.tape.answers(owners, self._question(item))
        except Invalid:  # its input cannot be built, so the engine will refuse it
            return iter(())

    def _question(self, item: int) -> Question:
        if item not in self._questions:
            name = name_of(target_of(self.program, self.loop, item))
            input = self._allowance.apart(partial(input_of, self.program, self.loop, item))
            with uncounted():  # a worker takes no digest
                self._questions[item] = Question(name, digest_of(input), item_of(self.program, self.loop, item))
        return self._questions[item]
