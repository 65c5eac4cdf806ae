"""A player whose loop may start children. Each child has a player of its own.

A child shares nothing with its parent between its start and its report, so it is played in one go. An exported child
is played at the moment of its report. Any other is played at once, and reports in the order of its clock.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from heapq import heappop, heappush

from spectre.analysis.trees import WorkName
from spectre.contracts.authority import Limits
from spectre.engine.children import checked_for_room, report_of
from spectre.engine.commands import Command
from spectre.engine.events import Dismissed, Event, Parentage, Refused, Requested, Spawned, Stopped, Unfunded
from spectre.engine.funding import Grant, grant_again
from spectre.engine.state import mark
from spectre.engine.visits import target_of
from spectre.errors import Invalid
from spectre.program.nodes import EachWork, StepWork
from spectre.program.program import Program
from spectre.rehearsal.approvals import Host
from spectre.rehearsal.child_works import ChildWorks
from spectre.rehearsal.player import CONTROL, DISPATCH, FAILURE, LAST, RESULT, Move, Player
from spectre.rehearsal.recordings import RecordedChild, Start
from spectre.rehearsal.setting import NAME
from spectre.rehearsal.stand_in import Role
from spectre.rehearsal.tape import Tape
from spectre.values.meter import TooCostly, uncounted
from spectre.values.portable import Value


@dataclass
class Child:
    """One that has not yet reported."""

    id: str
    item: int
    player: "TreePlayer"
    recording: RecordedChild | None
    is_played: bool = False

    @property
    def is_exported(self) -> bool:
        return self.recording is not None and self.recording.began is not None


class TreePlayer(Player):
    def __init__(
        self,
        program: Program,
        input: Value,
        limits: Limits,
        max_value_bytes: int | None,
        tape: Tape,
        host: Host,
        role: Role,
        works: ChildWorks | None,
        name: WorkName = "",
    ) -> None:
        """`works` is None for a Program that runs none. `name` is the loop's among them, if it is not their root."""
        super().__init__(program, input, limits, max_value_bytes, tape, host, role)
        self._works, self._name = works, name or (works.root if works else "")
        self._children: dict[int, Child] = {}
        self._turns: list[tuple[float, int]] = []
        """A heap of the order and item of each child's next move. One that is blocked or stuck has none."""
        self._stuck: dict[int, Child] = {}
        """Those that need a recording, unless they are stopped."""
        self._is_told_to_stop = False

    def _moves(self) -> Iterator[Move]:
        if self._is_told_to_stop and not self.loop.stopping:
            yield Move(CONTROL, None, lambda: [Stopped(0)])
        yield from super()._moves()
        if self._turns:
            order, item = self._turns[0]
            child = self._children[item]
            if child.is_played:
                yield Move(order, None, partial(self._take_report, child))
            else:
                self._before_playing(child)
                yield Move(order, None, partial(self._after_playing, child), child.player)
        elif self._stuck:
            yield Move(LAST, None, partial(self._pass_need_on, next(iter(self._stuck.values()))))

    def _command_move(self, command: Command) -> Move:
        if command.kind == "dismiss":
            return Move(CONTROL, None, self._dismiss)
        if command.kind != "spawn":
            return super()._command_move(command)
        recording = self._recorded_child(command.item)
        if recording and recording.began is not None:
            order: float = recording.began
        elif not recording and self.owner in self.tape.exported:  # the real loop may never have started it
            order = self._order_of_unrecorded(command)
        else:
            order = DISPATCH
        return Move(order, recording, partial(self._spawn, command.item, recording))

    def _recorded_child(self, item: int) -> RecordedChild | None:
        try:
            return self.tape.child(self._owners, self._question(item))
        except Invalid:  # its input cannot be built, so it will be refused
            return None

    def _check_input(self, item: int, input: Value) -> Value:
        if not isinstance(target_of(self.program, self.loop, item), StepWork | EachWork):
            return super()._check_input(item, input)
        assert self._works is not None
        self._works.check_input(self._callee(item), input)
        return input

    def _callee(self, item: int) -> WorkName:
        (written,) = target_of(self.program, self.loop, item).works().values()
        assert self._works is not None
        return self._works.funding(self._name).callee(written)

    def _spawn(self, item: int, recording: RecordedChild | None) -> list[Event]:
        if isinstance(input := self._first_obstacle() or self._checked_input(item), Refused | Requested):
            return [input]
        nonce = self.loop.child_nonce(item)
        id = recording.id if recording else f"{NAME}~child-{mark(nonce)}"
        start = self.tape.start(id) or Start()
        if (grant := self._grant(item, start)) is None:
            return [Unfunded(0)]
        node, arrival, _ = self.place
        owners = (id,) if recording and recording.began is not None else (id, *self._owners)
        parentage = Parentage(self.owner or NAME, item, 0, self.loop.signals)
        role = Role(owners, nonce, parentage, self.setting.of_child(id, node, arrival, item))
        try:
            player = self._new_child(item, input, grant.limits, role, recording)
        except Invalid as error:  # from a formula in its `initial`
            if error.code == "malformed_recording":
                raise
            return [Refused(0, error.code, error.message, item, isinstance(error, TooCostly), error.details or None)]
        if recording:
            self.tape.use(recording)
        child = self._children[item] = Child(id, item, player, recording)
        heappush(self._turns, (self._order_of_report(child) if child.is_exported else DISPATCH, item))
        return [Spawned(0, item, id, grant.share)]

    def _grant(self, item: int, start: Start) -> Grant | None:
        assert self._works is not None
        if start.limits:
            return grant_again(self.loop, self.loop.limits, start.limits)
        with uncounted():  # a worker knows the Works' bounds from mounting
            budget = self._works.budget(self._callee(item))
            return self._works.funding(self._name).grant(self.loop, item, self.loop.limits, budget)

    def _new_child(
        self, item: int, input: Value, limits: Limits, role: Role, recording: RecordedChild | None
    ) -> "TreePlayer":
        assert self._works is not None
        name = self._callee(item)
        program, value_limit = self._works.works.programs[name], self.loop.max_value_bytes
        return TreePlayer(program, input, limits, value_limit, self.tape, self.host, role, self._works, name)

    def _before_playing(self, child: Child) -> None:
        pass

    def _after_playing(self, child: Child) -> list[Event]:
        heappop(self._turns)
        child.is_played = True
        if child.player.loop.end:
            heappush(self._turns, (self._order_of_report(child), child.item))
        elif child.player.need and self._must_go_on(child):
            self._pass_need_on(child)
        elif child.player.need:
            self._stuck[child.item] = child
            if self.loop.is_winding_down:
                self._stop_the_stuck()
        return []

    def _must_go_on(self, child: Child) -> bool:
        """Whether a child's need is its tree's, even if a sibling could still win the race."""
        return child.is_exported

    def _order_of_report(self, child: Child) -> float:
        if child.recording and child.recording.moment is not None:
            return child.recording.moment
        if child.is_exported:  # the real parent has not heard from it yet
            return LAST
        if child.player.setting.now > self.setting.now:
            return self._order_of_time(child.player.setting.now)
        return RESULT if child.player.loop.end == "completed" else FAILURE

    def _order_of_time(self, now: int) -> float:
        """A child that waited for a timer comes after all that takes no time."""
        return now

    def _take_report(self, child: Child) -> list[Event]:
        heappop(self._turns)
        del self._children[child.item]
        if child.recording:
            self._use(child.recording)
        if not (child.is_exported or self.loop.is_winding_down):
            self.setting.pass_until(child.player.setting.now)
        return [checked_for_room(self.loop, report_of(child.player.loop, child.id, child.item, 0, 0))]

    def _pass_need_on(self, child: Child) -> list[Event]:
        self.need = child.player.need
        return []

    def _dismiss(self) -> list[Event]:
        self._stop_the_stuck()
        return [Dismissed(0)]

    def _stop_the_stuck(self) -> None:
        """A child that is stopped needs no more recordings. An exported one has its own stop among them."""
        for child in self._stuck.values():
            child.is_played, child.player.need, child.player._is_told_to_stop = False, None, True
            heappush(self._turns, (DISPATCH, child.item))
        self._stuck.clear()
