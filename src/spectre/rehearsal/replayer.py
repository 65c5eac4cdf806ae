"""A player for a Program that may have changed since its recordings were made."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Registry
from spectre.engine.events import Event, Outcome, Refused
from spectre.engine.transitions import Command, input_of
from spectre.engine.visits import call_node
from spectre.errors import Invalid, OperationError
from spectre.program.nodes import Infer
from spectre.program.program import Program
from spectre.rehearsal.export import HOST_REFUSALS
from spectre.rehearsal.player import Player
from spectre.rehearsal.recordings import Call, Computation, RecordedError, Recording, Refusal, Resolution
from spectre.rehearsal.tape import Tape
from spectre.skills.skill import Skill
from spectre.values.portable import Value, measure


class ProgramChange(Struct, frozen=True, kw_only=True):
    """The Program that a loop ran, the new one, and the limits and operations that the new one would have."""

    old: Program
    new: Program
    reworded: frozenset[str]
    """The `infer` nodes whose operation, prompt or constraints changed, so that past answers do not apply."""
    limits: Limits
    max_value_bytes: int | None = None
    registry: Registry
    computed: Mapping[str, Callable[[Value], Value]]
    """The pure operations that may be run when there is no recording for them."""


def reworded(old: Skill, new: Skill, work: str) -> frozenset[str]:
    def asks(skill: Skill) -> dict[str, object]:
        nodes = [node for node in skill.programs[work].nodes.values() if isinstance(node, Infer)]
        return {node.id: (node.operation_ref, skill.prompts.get(node.prompt_ref), node.constraints) for node in nodes}

    asked = asks(old)
    # A node with a new id may have been renamed, so it is unchanged if any old node asked the same.
    return frozenset(
        node for node, ask in asks(new).items() if (ask != asked[node] if node in asked else ask not in asked.values())
    )


class Replayer(Player):
    """Unlike a Player, it skips recordings that no longer apply, and runs the pure operations in `computed`."""

    def __init__(self, change: ProgramChange, input: Value, tape: Tape, times: Sequence[int]) -> None:
        """`times` has what the clock read at each moment of the tape."""
        super().__init__(change.new, input, change.limits, change.max_value_bytes, tape, change.registry)
        self._change, self._times = change, times

    def _use(self, recording: Recording) -> None:
        super()._use(recording)
        assert recording.moment is not None
        self._setting.now = self._times[recording.moment]

    def _refusal_of(self, computation: Computation) -> RecordedError | None:
        return computation.error if self._is_unchanged(computation.node) else None

    def _is_unchanged(self, node: str) -> bool:
        return self._change.old.nodes[node] == self.program.nodes[node]

    def _reject(self, recording: Recording, reason: str) -> None:
        """Do nothing: the changed Program would have refused this signal or amendment, and gone on without it."""

    def _answers(self, item: int) -> Iterator[Call | Resolution]:
        if self.loop.node in self._change.reworded:
            return iter(())
        return super()._answers(item)

    def _obey_unrecorded(self, command: Command) -> list[Event]:
        item = command.item
        if self.loop.node in self._change.reworded or isinstance(event := self._propose(command), Refused):
            return super()._obey_unrecorded(command)
        if compute := self._change.computed.get(call_node(self.program, self.loop, item).operation_ref):
            input = self._allowance.apart(partial(input_of, self.program, self.loop, item))
            return [event, self._allowance.apart(partial(_computed, compute, input, item))]
        if self._borrow_recordings(item):
            return []
        return super()._obey_unrecorded(command)

    def _borrow_recordings(self, item: int) -> bool:
        """Use the recordings for the same input at another index, since it may have moved in or out of an `each`."""
        question = self._question(item)
        answer = next(self.tape.answers_for_any_item(question), None)
        if answer is None or answer.item == question.item:
            return False
        self._questions[item] = question._replace(item=answer.item)
        return True

    def _refuse(self, refusal: Refusal) -> list[Event]:
        """Repeat the host's refusal if the node is unchanged. Budgets and inputs are checked again."""
        if refusal.error.code in HOST_REFUSALS and self._is_unchanged(refusal.node):
            return super()._refuse(refusal)
        command = self._call_command(refusal.item)
        return [event] if command and isinstance(event := self._propose(command), Refused) else []


def _computed(compute: Callable[[Value], Value], input: Value, item: int) -> Outcome:
    try:
        measure(value := compute(input), "result")
    except OperationError as error:
        return Outcome(0, "error", item, code=error.code, message=error.message)
    except Invalid as error:
        return Outcome(0, "invalid", item, code=error.code, message=error.message)
    return Outcome(0, "ok", item, value)
