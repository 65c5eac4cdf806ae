"""A player for a Program that may have changed since its recordings were made."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from spectre.analysis.trees import WorkName
from spectre.contracts.authority import Limits
from spectre.contracts.rules import NOT_ALLOWED
from spectre.engine.commands import Command, commands
from spectre.engine.events import Asked, Event, Intent, Outcome, Refused, Requested
from spectre.engine.funding import Grant
from spectre.engine.proposals import input_of
from spectre.engine.visits import call_node
from spectre.errors import Invalid, OperationError
from spectre.program.nodes import Infer
from spectre.program.program import Program
from spectre.rehearsal.approvals import Host, PastAnswers
from spectre.rehearsal.child_works import ChildWorks
from spectre.rehearsal.export import HOST_REFUSALS
from spectre.rehearsal.player import DISPATCH, LAST, RESULT, Move
from spectre.rehearsal.recordings import (
    Call,
    Computation,
    Decision,
    Intervention,
    RecordedChild,
    RecordedError,
    Recording,
    Refusal,
    Request,
    Resolution,
    Start,
    Stop,
)
from spectre.rehearsal.stand_in import Role
from spectre.rehearsal.tape import Owner, Place, Tape
from spectre.rehearsal.tree_player import Child, TreePlayer
from spectre.skills.skill import Skill
from spectre.values.portable import Value, measure


class ProgramChange(Struct, frozen=True, kw_only=True):
    """The Program that a loop ran, the new one, and the limits, host and Works that the new one would have."""

    old: Program
    new: Program
    reworded: frozenset[str]
    """The `infer` nodes whose operation, prompt or constraints changed, so that past answers do not apply."""
    limits: Limits
    max_value_bytes: int | None = None
    host: Host
    computed: Mapping[str, Callable[[Value], Value]]
    """The pure operations that may be run when there is no recording for them."""
    works: ChildWorks | None = None


class Past(Struct, frozen=True):
    """What replay knows of one loop of the past tree, beside its recordings."""

    program: Program
    skill: Skill | None
    times: Sequence[int]
    """What the clock read at each of its moments."""
    begun: Set[tuple[Place, int]]
    """The branches of its races that were started."""


def reworded(old: Skill, new: Skill, work: str, old_work: str | None = None) -> frozenset[str]:
    def asks(skill: Skill, work: str) -> dict[str, object]:
        nodes = [node for node in skill.programs[work].nodes.values() if isinstance(node, Infer)]
        return {node.id: (node.operation_ref, skill.prompts.get(node.prompt_ref), node.constraints) for node in nodes}

    asked = asks(old, old_work or work)
    # A node with a new id may have been renamed, so it is unchanged if any old node asked the same.
    return frozenset(
        node
        for node, ask in asks(new, work).items()
        if (ask != asked[node] if node in asked else ask not in asked.values())
    )


class Replayer(TreePlayer):
    """Unlike a TreePlayer, it skips recordings that no longer apply, and runs the pure operations in `computed`."""

    def __init__(
        self,
        change: ProgramChange,
        input: Value,
        tape: Tape,
        past: Mapping[Owner, Past],
        answers: PastAnswers,
        role: Role,
        name: WorkName = "",
    ) -> None:
        super().__init__(
            change.new, input, change.limits, change.max_value_bytes, tape, change.host, role, change.works, name
        )
        self._change, self._past, self._past_answers = change, past, answers
        self._skips_stops = False
        """The past loop was stopped by its parent, which would now let it go on."""

    def _use(self, recording: Recording) -> None:
        super()._use(recording)
        assert recording.moment is not None
        self.setting.now = self._past[recording.within].times[recording.moment]

    def _refusal_of(self, computation: Computation) -> RecordedError | None:
        return computation.error if self._is_unchanged(computation.node) else None

    def _is_unchanged(self, node: str) -> bool:
        return self._change.old.nodes.get(node) == self.program.nodes[node]

    def _reject(self, recording: Recording, reason: str) -> None:
        """Do nothing: the changed Program would have refused this signal or amendment, and gone on without it."""

    def _intervene(self, intervention: Intervention) -> list[Event]:
        return [] if self._skips_stops and isinstance(intervention, Stop) else super()._intervene(intervention)

    def _answers(self, item: int) -> Iterator[Call | Resolution]:
        if self.loop.node in self._change.reworded:
            return iter(())
        return super()._answers(item)

    def _order_of_unrecorded(self, command: Command) -> float:
        """A race starts all its branches, so one that is new or has changed comes before the past winner's result."""
        fan, past = self.loop.fan, self._past.get(self.owner)
        if not (fan and fan.is_race and command.item == fan.started):
            return LAST
        was_passed_over = past and self._is_unchanged(self.loop.node) and (self.place, command.item) not in past.begun
        return LAST if was_passed_over else DISPATCH

    def _obey_unrecorded(self, command: Command) -> list[Event]:
        item = command.item
        if self.loop.node in self._change.reworded or not isinstance(event := self._propose(command), Intent | Asked):
            return super()._obey_unrecorded(command)
        if compute := self._change.computed.get(call_node(self.program, self.loop, item).operation_ref):
            input = self._allowance.apart(partial(input_of, self.program, self.loop, item))
            return [event, self._allowance.apart(partial(_computed, compute, input, item))]
        if self._borrow_recordings(item):
            return []
        return super()._obey_unrecorded(command)

    def _borrow_recordings(self, item: int) -> bool:
        """Use the recordings for the same input elsewhere: a call may have moved in or out of an `each` or a child.

        A model's answer also depends on its prompt, so it stays with its loop.
        """
        question, is_inference = self._question(item), isinstance(self.program.nodes[self.loop.node], Infer)
        answer = self.tape.answer_elsewhere(self.owner, question, in_any_loop=not is_inference)
        if answer is None or (answer.within, answer.item) == (self._lenders.get(item, self.owner), question.item):
            return False
        self._questions[item], self._lenders[item] = question._replace(item=answer.item), answer.within
        return True

    def _refuse(self, refusal: Refusal) -> list[Event]:
        """Repeat the host's refusal if the node is unchanged. Budgets, inputs and rules are checked again."""
        is_by_a_rule = refusal.error.text.startswith(NOT_ALLOWED)
        if refusal.error.code in HOST_REFUSALS and not is_by_a_rule and self._is_unchanged(refusal.node):
            return super()._refuse(refusal)
        if (command := self._call_command(refusal.item)) and command.kind == "spawn":
            return self._spawn(command.item, self._recorded_child(command.item))
        return [event] if command and isinstance(event := self._propose(command), Refused) else []

    # Approvals.

    def _asks_the_rules(self) -> bool:
        return True

    def _request(self, request: Request) -> list[Event]:
        """Ask today's rules at the moment when the past loop was held, so that what followed keeps its order."""
        for command in commands(self.program, self.loop):
            if command.kind in ("call", "spawn"):
                event = self._propose(command) if command.kind == "call" else self._first_obstacle()
                return [event] if isinstance(event, Requested) else []
        return []

    def _decision_move(self) -> Move | None:
        if (first := self._past_answers.find(self.owner, self._question(self.loop.held_calls[0].item))) is None:
            return None
        moment = first.decision.moment if first.decision.within == self.owner else None
        return Move(RESULT if moment is None else moment, None, partial(self._decide_as, first.decision))

    def _decide_as(self, decision: Decision) -> list[Event]:
        """One answer covers all the calls that are held, so each must have had that answer."""
        for call in self.loop.held_calls:
            answer = self._past_answers.find(self.owner, self._question(call.item))
            if answer is None or answer.decision.approved != decision.approved:
                return self._note_need_of_approval(call)
            self._past_answers.used.add(answer)
        self._use(decision)
        return self._decide(decision)

    # Children.

    def _recorded_child(self, item: int) -> RecordedChild | None:
        try:
            return super()._recorded_child(item) or self.tape.child_elsewhere(
                self.owner, self._question(item), self.place
            )
        except Invalid:
            return None

    def _grant(self, item: int, start: Start) -> Grant | None:
        return super()._grant(item, Start())

    def _new_child(
        self, item: int, input: Value, limits: Limits, role: Role, recording: RecordedChild | None
    ) -> "Replayer":
        assert self._works is not None
        name = self._callee(item)
        new, past = self._works.works.programs[name], self._past.get(recording.id) if recording else None
        # A prompt may name the child's input, so a past answer holds only for the same one.
        stale = frozenset(node.id for node in new.nodes.values() if isinstance(node, Infer))
        if stale and recording and past and past.skill and recording.input_digest == self._question(item).input_digest:
            stale = reworded(past.skill, self._works.skills[name.partition("/")[0]], new.id, past.program.id)
        change = replace(self._change, old=past.program if past else new, new=new, reworded=stale, limits=limits)
        return Replayer(change, input, self.tape, self._past, self._past_answers, role, name)

    def _before_playing(self, child: Child) -> None:
        assert isinstance(child.player, Replayer)
        child.player._skips_stops = bool(
            child.recording and child.recording.dismissed and not self.loop.is_winding_down
        )

    def _must_go_on(self, child: Child) -> bool:
        """Whether it would have won, or had an effect before it was stopped, is not on record."""
        return True

    def _order_of_time(self, now: int) -> float:
        past = self._past.get(self.owner)
        return bisect_right(past.times, now) - 0.5 if past else now


def _computed(compute: Callable[[Value], Value], input: Value, item: int) -> Outcome:
    try:
        measure(value := compute(input), "result")
    except OperationError as error:
        return Outcome(0, "error", item, code=error.code, message=error.message)
    except Invalid as error:
        return Outcome(0, "invalid", item, code=error.code, message=error.message)
    return Outcome(0, "ok", item, value)
