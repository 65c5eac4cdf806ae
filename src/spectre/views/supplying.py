"""A rerun that is given a step's result, and begins after that step."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from spectre.analysis.trees import WorkName, Works
from spectre.contracts.authority import Authority
from spectre.contracts.operations import Registry
from spectre.engine.events import APPROVAL_DENIED, Event, Intent, Origin, Refused, Requested, Started, Supplied
from spectre.engine.moving import keep
from spectre.engine.transitions import begin, walk
from spectre.engine.verdicts import Judge
from spectre.errors import Denied, Invalid, join, quote
from spectre.program.nodes import CallNode, Decide, Each, EachWork, StepWork
from spectre.values.portable import Value, kind_of


class PastStep:
    """The step that `origin` stands before, as the journal tells it."""

    def __init__(self, works: Works, name: WorkName, origin: Origin, journal: Iterable[Event]) -> None:
        self._works, self._program, self._origin = works, works.programs[name], origin
        node = self._program.nodes[origin.node]
        if not isinstance(node, CallNode | StepWork | EachWork):
            message = f"only a call, a child or an `each` takes one, and step {origin.step} is a `{node.kind}`"
            raise Invalid.at("result", "takes_no_result", message)
        self._node = node
        self._callee = next(iter(works.callees(name, [node]).values()), None)
        self._operations = sorted(works.operations(self._callee) if self._callee else node.calls().values())
        self._count: int | None = None
        self._passed: set[int] = set()
        """The items that the Authority let through when it was last asked."""
        self._was_denied = False
        for before, event, after in walk(self._program, journal):
            if isinstance(event, Started):
                self._started = event
            if after.visit == origin.step and after.fan:
                self._count = len(after.fan.items)
                self._passed |= set() if before.fan else after.fan.kept
            if before.visit == origin.step:
                self._follow(event)

    def _follow(self, event: Event) -> None:
        if isinstance(event, Intent):
            self._passed.add(event.item)
        elif isinstance(event, Requested):
            self._passed -= {call.item for call in event.calls}
        elif isinstance(event, Refused) and event.code in (APPROVAL_DENIED, "authority_denied"):
            self._was_denied = True

    def require_allowed(self, authorities: Sequence[Authority]) -> None:
        """A result would let the loop go on as if the call had been made, so it stands for none that the rules hold."""
        ruled = [name for name in self._operations if any(each.rules_on(name) for each in authorities)]
        if self._was_denied or (ruled and len(self._passed) < (self._count or 1)):
            message = (
                f"a result cannot stand for a call of {quote((ruled or self._operations)[0])} that the Authority "
                "has not let through; rerun without one, and it is asked again"
            )
            raise Denied(message, code="authority_denied")

    def after(self, result: Value, registry: Registry) -> Origin:
        """Raises `Invalid` unless the step could have given this result."""
        node, origin = self._node, self._origin
        loop = replace(begin(self._program, replace(self._started, origin=origin)), judge=Judge())
        if isinstance(node, Each | EachWork):
            value = self._for_each_item(node, result, registry)
        else:
            value = self._checked(result, registry, "result")
        if not isinstance(node, Decide):
            keep(self._program, loop, node.save_as, value, node.next)
        elif type(value) is bool:
            loop.node = node.on_true if value else node.on_false
        else:
            raise Invalid.at("result", "wrong_type", f"a predicate returns a boolean, not {kind_of(value)}")
        supplied = Supplied(value, tuple(self._operations))
        state, last = loop.state.value, loop.last_result
        return replace(origin, node=loop.node, state=state, last_result=last, kept=None, supplied=supplied)

    def _for_each_item(self, node: Each | EachWork, results: Value, registry: Registry) -> Value:
        if type(results) is not list or len(results) > node.max_items or self._count not in (None, len(results)):
            count = f"its {self._count:,} items" if self._count else "its items"
            raise Invalid.at("result", "wrong_type", f"an `each` takes a list, with a result for each of {count}")
        values = [self._checked(result, registry, join("result", index)) for index, result in enumerate(results)]
        return [{"ok": True, "value": value} for value in values] if node.on_item_error else values

    def _checked(self, result: Value, registry: Registry, at: str) -> Value:
        if self._callee is None:
            return registry.check_output(self._operations[0], result)
        self._works.programs[self._callee].output.check(result, at)
        return result
