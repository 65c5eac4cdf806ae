"""A player for a Program that may have changed since its recordings were made."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from spectre.contracts.authority import Limits
from spectre.contracts.operations import Registry
from spectre.engine.events import Event, Outcome, Refused
from spectre.engine.transitions import Command, input_of
from spectre.engine.visits import call_node
from spectre.errors import Invalid, OperationError
from spectre.program.nodes import Infer
from spectre.program.program import Program
from spectre.rehearsal.player import Player
from spectre.rehearsal.recordings import Call, Recording, Refusal, Resolution
from spectre.rehearsal.tape import Tape
from spectre.skills.skill import Skill
from spectre.values.portable import Value, measure

_HOST_REFUSALS = ("authority_denied", "no_profile")


class Change(Struct, frozen=True, kw_only=True):
    """The Program that a loop ran, and the one to judge, with what that would run under."""

    old: Program
    new: Program
    reworded: frozenset[str]
    """The `infer` nodes that ask a model something new, and that no past answer can stand for."""
    limits: Limits
    registry: Registry
    computed: Mapping[str, Callable[[Value], Value]]


def reworded(old: Skill, new: Skill, work: str) -> frozenset[str]:
    def asks(skill: Skill) -> dict[str, object]:
        nodes = [node for node in skill.programs[work].nodes.values() if isinstance(node, Infer)]
        return {node.id: (node.operation_ref, skill.prompts.get(node.prompt_ref), node.constraints) for node in nodes}

    asked = asks(old)
    # A node under a new name may stand for any old one that asked the same.
    return frozenset(
        node for node, ask in asks(new).items() if (ask != asked[node] if node in asked else ask not in asked.values())
    )


class Replayer(Player):
    """It passes over a recording that no longer applies, and computes the pure operations that it is given."""

    def __init__(self, change: Change, input: Value, tape: Tape) -> None:
        super().__init__(change.new, input, change.limits, tape, change.registry)
        self._change = change

    def _reject(self, recording: Recording, reason: str) -> None:
        """The changed Program would have refused this signal or amendment, and gone on without it."""

    def _answers(self, item: int) -> Iterator[Call | Resolution]:
        if self.loop.node in self._change.reworded:
            return iter(())
        return super()._answers(item)

    def _improvise(self, command: Command) -> list[Event]:
        item = command.item
        if self.loop.node in self._change.reworded or isinstance(event := self._propose(command), Refused):
            return super()._improvise(command)
        if compute := self._change.computed.get(call_node(self.program, self.loop).operation_ref):
            return [event, _computed(compute, input_of(self.program, self.loop, item), item)]
        if self._adopt(item):
            return []
        return super()._improvise(command)

    def _adopt(self, item: int) -> bool:
        """An input may now be another item of an `each`, or none. It takes over that one's recordings."""
        question = self._question(item)
        answer = next(self.tape.answers_for_any_item(question), None)
        if answer is None or answer.item == question.item:
            return False
        self._questions[item] = question._replace(item=answer.item)
        return True

    def _refuse(self, refusal: Refusal) -> list[Event]:
        """The host's refusal of a node that is as it was still stands. Budgets and inputs are judged anew."""
        if (
            refusal.error.code in _HOST_REFUSALS
            and self._change.old.nodes[refusal.node] == self.program.nodes[refusal.node]
        ):
            return super()._refuse(refusal)
        command = self._dispatch_of(refusal.item)
        return [event] if command and isinstance(event := self._propose(command), Refused) else []


def _computed(compute: Callable[[Value], Value], input: Value, item: int) -> Outcome:
    try:
        measure(value := compute(input), "result")
    except OperationError as error:
        return Outcome(0, "error", item, code=error.code, message=error.message)
    except Invalid as error:
        return Outcome(0, "invalid", item, code=error.code, message=error.message)
    return Outcome(0, "ok", item, value)
