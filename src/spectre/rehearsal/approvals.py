"""The host's rules as rehearsal and replay ask them, and the answers that people gave in the past."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.engine.approvals import held_call
from spectre.engine.state import HeldCall
from spectre.rehearsal.recordings import Decision
from spectre.rehearsal.tape import Owner, Question
from spectre.values.portable import Record, Value

RuleKind: TypeAlias = Literal["allow_if", "require_approval"]


class StoppedCall(Record, frozen=True):
    """A past call that `allow_if` would now refuse, or that would now need an approval which nobody gave."""

    loop_id: str
    node: str
    step: int
    item: int | None
    operation: str
    rule: RuleKind


class Host(NamedTuple):
    """All that a player knows of the host: its operations' contracts, if it has them, and the rules on their calls."""

    registry: Registry | None
    authority: Authority

    def check(self, operation: str, input: Value) -> None:
        if self.registry and operation in self.registry.contracts:
            self.registry.check_input(operation, input)

    def held(self, operation: str, input: Value, now: int) -> HeldCall | None:
        """The call, if it needs an approval. Raises `Denied` if it is not allowed."""
        if (rules := self.authority.rules_on(operation)) is None:
            return None
        registry = self.registry
        received = registry.received(operation, input) if registry and operation in registry.contracts else input
        # A default may be random, and a report must not be.
        return held_call(rules, input, lambda reader: received if reader == "rule" else input, now)


@dataclass(frozen=True, eq=False)
class PastAnswer:
    """A person's decision, as far as it concerns one call."""

    question: Question
    decision: Decision


class PastAnswers:
    """A whole tree's. Each covers one call with the same operation and input, wherever that has moved to."""

    def __init__(self, answers: Iterable[tuple[Owner, PastAnswer]]) -> None:
        self._queues: dict[object, deque[PastAnswer]] = defaultdict(deque)
        self.used: set[PastAnswer] = set()
        for owner, answer in answers:
            self._queues[owner, answer.question].append(answer)
            self._queues[answer.question[:2]].append(answer)

    def find(self, owner: Owner, question: Question) -> PastAnswer | None:
        for queue in (self._queues[owner, question], self._queues[question[:2]]):
            while queue and queue[0] in self.used:
                queue.popleft()
            if queue:
                return queue[0]
        return None
