"""The host's side of a dispatch: the Authority and the contract, checked again as they stand now."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NoReturn

from msgspec.structs import replace

from spectre.agent.agent import Agent
from spectre.agent.operation import Operation
from spectre.analysis.bindings import misuse
from spectre.contracts.authority import MAX_JOURNAL_BYTES, NO_FORMULAS
from spectre.contracts.inference import InferenceRequest, Plan
from spectre.contracts.operations import Terms
from spectre.engine.computing import compute, identity, surroundings_of
from spectre.engine.controls import journal_full
from spectre.engine.events import Computed, Intent, Refused, Spawned, Unfunded
from spectre.engine.state import Failure, Joining, Loop
from spectre.engine.transitions import argument_for, input_of, propose, stops_all
from spectre.engine.visits import call_node, target_of
from spectre.errors import Denied, Invalid
from spectre.program.nodes import CallNode, EachWork, Infer, StepWork
from spectre.store.new_children import NewChild
from spectre.store.records import StoredLoop
from spectre.store.store import Store
from spectre.values.caching import cached_property
from spectre.values.meter import STEP_ALLOWANCE, TooCostly
from spectre.values.portable import MAX_VALUE_BYTES, MIB, Value, size_of
from spectre.worker.children import Spawner
from spectre.worker.input_types import fits_only_another
from spectre.worker.sidelane import Account, Sidelane

MAX_INPUT_BYTES_IN_FLIGHT = 64 * MIB
_SLICE_SECONDS = 0.02


class _Call(NamedTuple):
    operation: Operation[..., Any]
    terms: Terms
    prepare: Callable[[Value], Any]
    """Turns an input into the operation's argument. Raises `Invalid` or `Denied`."""


@dataclass
class _InputCheck:
    """What is known of the inputs of an `each`."""

    visit: int = 0
    checked: int = 0
    widest: int = 1
    fault: Refused | None = None


class Dispatcher:
    def __init__(self, agent: Agent, store: Store, sidelane: Sidelane, stored: StoredLoop) -> None:
        self._sidelane = sidelane
        self._agent, self._program, self._stored = agent, stored.program, stored
        self._authority = stored.authority
        self._limits = stored.loop.limits.within(agent.authority.limits)
        authorities = (self._authority, agent.authority)
        self._value_limit = min(each.max_value_bytes or MAX_VALUE_BYTES for each in authorities)
        self._journal_limit = min(each.max_journal_bytes or MAX_JOURNAL_BYTES for each in authorities)
        if parent := stored.started.parent:
            self._journal_limit = min(self._journal_limit, parent.journal_bytes)
        self._calls: dict[tuple[str, int], _Call] = {}
        if stored.program.works:
            self._spawner = Spawner(agent, store, stored, self._limits, self._journal_limit)
        self._inputs = _InputCheck()

    def account(self, require_room: Callable[[], None] | None = None, *, is_settling: bool = False) -> Account:
        """A step's allowance."""
        return Account(self._stored.row.instance, STEP_ALLOWANCE, self._value_limit, 0, is_settling, require_room)

    def operation(self, loop: Loop, item: int) -> Operation[..., Any]:
        return self._call(loop, item).operation

    async def propose(
        self, loop: Loop, item: int, now: int, journal_bytes: int, account: Account
    ) -> tuple[Intent | Refused | Unfunded, Any]:
        if journal_bytes + loop.children_bytes > self._journal_limit:
            return Refused(now, *journal_full(self._journal_limit), item), None
        if fault := self._fault_in_branches(loop, now):
            return fault, None
        _, terms, prepare = self._call(loop, item)
        limits, checked = self._limits, self._inputs.checked
        return await self._sidelane.run(
            account,
            lambda: propose(
                self._program, loop, item, now, terms=terms, limits=limits, prepare=prepare, checked=checked
            ),
        )

    async def spawn(
        self, loop: Loop, item: int, now: int, journal_bytes: int, account: Account
    ) -> tuple[Spawned | Unfunded | Refused, NewChild | None]:
        if journal_bytes + loop.children_bytes > self._journal_limit:
            return Refused(now, *journal_full(self._journal_limit), item), None
        if self._inputs.fault and loop.fan and not loop.fan.started:
            return replace(self._inputs.fault, at=now), None

        def make() -> tuple[Spawned | Unfunded | Refused, NewChild | None]:
            sealed = argument_for(self._program, loop, item, now, self._prepare(loop, item))
            if isinstance(sealed, Refused):
                return sealed, None
            self._inputs.widest = max(self._inputs.widest, size_of(sealed.input))
            return self._spawner.spawn(loop, item, sealed, now, journal_bytes)

        return await self._sidelane.run(account, make)

    def _fault_in_branches(self, loop: Loop, now: int) -> Refused | None:
        """The engine finds a faulty item of an `each` again itself, but each branch has a contract of its own."""
        fault = self._inputs.fault
        return replace(fault, at=now) if fault and isinstance(loop.fan, Joining) and not loop.fan.started else None

    async def compute(self, loop: Loop, item: int | None, now: int, journal_bytes: int, account: Account) -> Computed:
        if journal_bytes + loop.children_bytes > self._journal_limit:
            return Computed(now, item=item, error=Failure(*journal_full(self._journal_limit), loop.node))
        if not self._agent.authority.formulas:
            return Computed(now, item=item, error=Failure("authority_denied", NO_FORMULAS, loop.node))
        named = identity(*self._stored.row.key)
        return await self._sidelane.run(
            account, lambda: compute(self._program, loop, item, surroundings_of(loop, now), named)
        )

    async def check_inputs(self, loop: Loop) -> int | None:
        """How many attempts of an `each` may be out at once, or None while its inputs are still being checked.

        That is done a slice at a time, since the host's validators may be slow and are not metered.
        """
        assert loop.fan is not None
        if self._inputs.visit != loop.visit:
            # A parent changes hands between its children, whose inputs were all checked before the first began.
            is_checked = loop.fan.started and isinstance(self._program.nodes[loop.node], EachWork)
            self._inputs = _InputCheck(loop.visit, len(loop.fan.items) if is_checked else 0)
        inputs = self._inputs

        def checked_size() -> int | Refused:
            def sized(value: Value) -> int:
                self._prepare(loop, inputs.checked)(value)
                return size_of(value)

            size: int | Refused = argument_for(self._program, loop, inputs.checked, 0, sized)
            return size

        clock = asyncio.get_running_loop().time
        until = clock() + _SLICE_SECONDS
        while inputs.checked < len(loop.fan.items) and not inputs.fault:
            if clock() > until:
                return None
            size = await self._sidelane.run(self.account(), checked_size)
            if not isinstance(size, Refused):
                inputs.widest = max(inputs.widest, size)
            elif stops_all(loop.fan, size):
                inputs.fault = size
                break
            inputs.checked += 1
        return MAX_INPUT_BYTES_IN_FLIGHT // inputs.widest

    def rewind(self, committed: Loop) -> None:
        """Forget a visit that was only planned: a control may since have given its number to one with other inputs."""
        if self._inputs.visit > committed.visit:
            self._inputs = _InputCheck()

    async def argument(self, loop: Loop, item: int) -> Any:
        """A fresh argument for a visit that already has its intent."""
        load = self.operation(loop, item).input.load
        return await self._sidelane.run(self.account(), lambda: load(input_of(self._program, loop, item)))

    async def fits_only_another(self, loop: Loop, item: int, others: list[bytes]) -> bool:
        fits = partial(fits_only_another, self.operation(loop, item).contract, others)
        answer = await self._sidelane.run(self.account(), partial(argument_for, self._program, loop, item, 0, fits))
        return answer is True

    def _prepare(self, loop: Loop, item: int) -> Callable[[Value], Any]:
        if isinstance(target := target_of(self._program, loop, item), StepWork | EachWork):
            return partial(self._spawner.seal, target.work)
        return self._call(loop, item).prepare

    def _call(self, loop: Loop, item: int) -> _Call:
        key = loop.node, item if type(loop.activity) is Joining else 0
        if (call := self._calls.get(key)) is None:
            call = self._calls[key] = self._bind(call_node(self._program, loop, item))
        return call

    def _bind(self, node: CallNode) -> _Call:
        operation = self._agent.find(node.operation_ref).within(self._program, self._agent.contracts)
        contract = operation.contract
        prepare: Callable[[Value], Any] = (
            partial(self._request, node) if isinstance(node, Infer) else operation.input.load
        )
        name, effect = contract.name, contract.side_effect
        if objection := self._authority.objection(name, effect) or self._agent.authority.objection(name, effect):
            prepare = partial(_deny, "authority_denied", objection)
        elif fault := misuse(contract, node.kind):
            prepare = partial(_deny, *fault)
        return _Call(operation, contract.terms(node), prepare)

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
