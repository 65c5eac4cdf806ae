"""The host's side of a dispatch: the Authority and the contract, checked again as they stand now."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from spectre.agent.agent import Agent
from spectre.agent.operation import Operation
from spectre.analysis.bindings import misuse
from spectre.analysis.passing import types_passed_on
from spectre.contracts.authority import MAX_JOURNAL_BYTES, NO_FORMULAS
from spectre.contracts.inference import InferenceRequest, Plan
from spectre.contracts.operations import Terms
from spectre.contracts.rules import CallRules
from spectre.engine.approvals import Unapproved, approval_of, held_call
from spectre.engine.computing import compute, identity, surroundings_of
from spectre.engine.controls import journal_full
from spectre.engine.events import Computed, Intent, Refused, Requested, Spawned, Unfunded
from spectre.engine.input_checks import InputCheck
from spectre.engine.proposals import argument_for, input_of, propose
from spectre.engine.state import Failure, Joining, Loop
from spectre.engine.visits import call_node, target_of
from spectre.errors import Denied, Invalid
from spectre.program.nodes import CallNode, EachWork, Infer, StepWork
from spectre.store.new_children import NewChild
from spectre.store.records import StoredLoop
from spectre.store.store import Store
from spectre.values.caching import cached_property
from spectre.values.meter import STEP_ALLOWANCE, TooCostly
from spectre.values.paths import MISSING
from spectre.values.portable import MAX_VALUE_BYTES, MIB, Value
from spectre.worker.children import Spawner
from spectre.worker.input_types import fits_only_another
from spectre.worker.observers import Observer
from spectre.worker.sidelane import Account, Sidelane

MAX_INPUT_BYTES_IN_FLIGHT = 64 * MIB
_SLICE_SECONDS = 0.02


class Binding(Struct, frozen=True):
    """A node's call, as the host would make it now."""

    operation: Operation[..., Any]
    terms: Terms
    prepare: Callable[[Value], Any]
    """Turns an input into the operation's argument. Raises `Invalid` or `Denied`."""
    takes_turns: bool
    """It may have to wait for a permit, a quota or other writers of Skill state."""


class Dispatcher:
    def __init__(
        self, agent: Agent, store: Store, sidelane: Sidelane, stored: StoredLoop, observers: Sequence[Observer]
    ) -> None:
        self._sidelane, self._now = sidelane, store.now
        self._agent, self._program, self._stored = agent, stored.program, stored
        self._authority = stored.authority
        self._limits = stored.loop.limits.within(agent.authority.limits)
        authorities = (self._authority, agent.authority)
        self._value_limit = min(each.max_value_bytes or MAX_VALUE_BYTES for each in authorities)
        self._journal_limit = min(each.max_journal_bytes or MAX_JOURNAL_BYTES for each in authorities)
        if parent := stored.started.parent:
            self._journal_limit = min(self._journal_limit, parent.journal_bytes)
        self._bindings: dict[str | tuple[str, int], Binding] = {}
        if stored.program.works:
            self._spawner = Spawner(agent, store, stored, self._limits, self._journal_limit, observers)
        self._inputs: InputCheck | None = None

    def account(self, require_room: Callable[[], None] | None = None, *, is_settling: bool = False) -> Account:
        """A step's allowance."""
        return Account(self._stored.row.instance, STEP_ALLOWANCE, self._value_limit, 0, is_settling, require_room)

    def binding(self, loop: Loop, item: int) -> Binding:
        key = (loop.node, item) if type(loop.activity) is Joining else loop.node
        if (binding := self._bindings.get(key)) is None:
            binding = self._bindings[key] = self._bind(call_node(self._program, loop, item))
        return binding

    def operation(self, loop: Loop, item: int) -> Operation[..., Any]:
        return self.binding(loop, item).operation

    async def propose(
        self, binding: Binding, loop: Loop, item: int, now: int, journal_bytes: int, account: Account
    ) -> tuple[Intent | Refused | Requested | Unfunded | None, Any]:
        """No event means that other items may need an approval too, so their inputs must be checked first."""
        if obstacle := self._obstacle(loop, item, now, journal_bytes):
            return obstacle, None
        prepare, checked = binding.prepare, 0
        if inputs := self._inputs if loop.fan else None:
            prepare, checked = inputs.measuring(prepare) if inputs.is_skipped else prepare, inputs.checked
        event, argument = await self._sidelane.run(
            account, partial(propose, self._program, loop, item, now, binding.terms, self._limits, prepare, checked)
        )
        if inputs and inputs.is_skipped and isinstance(event, Requested):
            self._inputs = InputCheck(loop, is_skipped=False)
            return None, None
        return event, argument

    async def spawn(
        self, loop: Loop, item: int, now: int, journal_bytes: int, account: Account
    ) -> tuple[Spawned | Unfunded | Refused | Requested, NewChild | None]:
        if obstacle := self._obstacle(loop, item, now, journal_bytes):
            return obstacle, None
        assert self._inputs is not None
        target = target_of(self._program, loop, item)
        assert isinstance(target, StepWork | EachWork)
        seal = self._inputs.measuring(partial(self._spawner.seal, target.work))

        def make() -> tuple[Spawned | Unfunded | Refused, NewChild | None]:
            if isinstance(sealed := argument_for(self._program, loop, item, now, seal), Refused):
                return sealed, None
            return self._spawner.spawn(loop, item, sealed, now, journal_bytes)

        return await self._sidelane.run(account, make)

    def _obstacle(self, loop: Loop, item: int, now: int, journal_bytes: int) -> Refused | Requested | None:
        """What keeps any item from starting."""
        if journal_bytes + loop.children_bytes > self._journal_limit:
            return Refused(now, *journal_full(self._journal_limit), item)
        if not ((inputs := self._inputs) and loop.fan):
            return None
        if fault := inputs.fault:
            self._inputs = None
            return replace(fault, at=now, item=item if loop.fan.has_begun else fault.item)
        return inputs.request(now)

    async def compute(self, loop: Loop, item: int | None, now: int, journal_bytes: int, account: Account) -> Computed:
        if journal_bytes + loop.children_bytes > self._journal_limit:
            return Computed(now, item=item, error=Failure(*journal_full(self._journal_limit), loop.node))
        if not self._agent.authority.formulas:
            return Computed(now, item=item, error=Failure("authority_denied", NO_FORMULAS, loop.node))
        named = identity(*self._stored.row.key, self._stored.started.scheduled_at)
        return await self._sidelane.run(
            account, lambda: compute(self._program, loop, item, surroundings_of(loop, now), named)
        )

    async def check_inputs(self, loop: Loop) -> int | None:
        """How many attempts of an `each` may be out at once, or None while its inputs are still being checked.

        That is done a slice at a time, since the host's validators may be slow and are not metered.
        """
        assert loop.fan is not None
        if not (self._inputs and self._inputs.is_for(loop)):
            # A loop may change hands between its items, whose inputs were all checked before the first began.
            self._inputs = InputCheck(loop, is_skipped=loop.fan.has_begun)
        inputs, clock = self._inputs, asyncio.get_running_loop().time
        until = clock() + _SLICE_SECONDS
        while not inputs.is_done:
            if clock() > until:
                return None
            check = partial(inputs.check_next, self._program, loop, self._now(), self._prepare(loop, inputs.checked))
            await self._sidelane.run(self.account(), check)
        return max(MAX_INPUT_BYTES_IN_FLIGHT // inputs.widest, 1)

    def rewind(self) -> None:
        """The loop was read again, and a control may have changed its inputs or answered its request."""
        self._inputs = None

    async def argument(self, loop: Loop, item: int) -> Any:
        """A fresh argument for a visit that already has its intent."""
        declared = self.operation(loop, item).input

        def load() -> Any:
            seen = approval_of(loop, item, value := input_of(self._program, loop, item))
            return declared.load_as_shown(value, seen.input) if seen else declared.load(value)

        return await self._sidelane.run(self.account(), load)

    async def fits_only_another(self, loop: Loop, item: int, others: list[bytes]) -> bool:
        fits = partial(fits_only_another, self.operation(loop, item), others)
        answer = await self._sidelane.run(self.account(), partial(argument_for, self._program, loop, item, 0, fits))
        return answer is True

    def _prepare(self, loop: Loop, item: int) -> Callable[[Value], Any]:
        """For checking an item's input before its turn."""
        if isinstance(target := target_of(self._program, loop, item), StepWork | EachWork):
            return partial(self._spawner.check, target.work)
        return self.binding(loop, item).prepare

    def _bind(self, node: CallNode) -> Binding:
        row = self._stored.row
        operation = self._agent.find(node.operation_ref).within(
            (row.definition_ref, row.skill_id, row.work, row.is_child), partial(self._passed_on, node.operation_ref)
        )
        contract = operation.contract
        prepare: Callable[[Value], Any] = (
            partial(self._request, node) if isinstance(node, Infer) else operation.input.load
        )
        name, effect = contract.name, contract.side_effect
        if objection := self._authority.objection(name, effect) or self._agent.authority.objection(name, effect):
            prepare = partial(_deny, "authority_denied", objection)
        elif fault := misuse(contract, node.kind):
            prepare = partial(_deny, *fault)
        elif rules := self._rules_on(name):
            prepare = partial(self._under_rules, rules, operation, prepare)
        takes_turns = bool(operation.throttle or operation.is_paid or contract.skill_state == "write")
        return Binding(operation, contract.terms(node), prepare, takes_turns)

    def _passed_on(self, operation: str) -> frozenset[str]:
        stored, contracts = self._stored, self._agent.contracts
        return types_passed_on(stored.definition.tree, stored.name, contracts, operation, stored.row.is_child)

    def _rules_on(self, operation: str) -> CallRules | None:
        """The Agent's as they stand now, with those that the loop began under."""
        if not (self._authority.rules_on(operation) or self._agent.authority.rules_on(operation)):
            return None
        return self._agent.authority.narrowed_by(self._authority).rules_on(operation)

    def _under_rules(
        self,
        rules: CallRules,
        operation: Operation[..., Any],
        prepare: Callable[[Value], Any],
        value: Value,
        shown: Value = MISSING,
    ) -> Any:
        argument, is_request = prepare(value), operation.contract.cognitive
        loaded = argument.input if is_request else argument
        if shown is not MISSING:
            loaded = operation.input.load_as_shown(value, shown)
            argument = replace(argument, input=loaded) if is_request else loaded
        if call := held_call(rules, value, partial(operation.input.received, loaded), self._now()):
            return Unapproved(argument, call, partial(self._under_rules, rules, operation, prepare, value))
        return argument

    @cached_property
    def _plans(self) -> dict[str, Plan]:
        try:
            return self._stored.materialization().plans
        except TooCostly:
            raise
        except Invalid as error:  # a damaged prompt is not sent, and no error edge leads past it
            raise Denied(error.message, code=error.code) from None

    def _request(self, node: Infer, input: Value) -> InferenceRequest:
        plan = self._plans[node.prompt_ref]
        plan = replace(plan, values=dict(plan.values))  # an operation gets its own copy
        authority = self._agent.authority.narrowed_by(self._authority)
        return self._agent.inference_request(node.operation_ref, plan, input, node.constraints, authority)


def _deny(code: str, message: str, _: Value) -> NoReturn:
    raise Denied(message, code=code)
