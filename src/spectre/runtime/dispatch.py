"""The host's side of a dispatch: the Authority and the contract, checked again as they stand now."""

from typing import Any

import msgspec

from spectre.agent.agent import Agent
from spectre.agent.operation import Operation
from spectre.analysis.bindings import misuse
from spectre.contracts.inference import Plan
from spectre.engine.events import Intent, Refused
from spectre.engine.state import Loop
from spectre.engine.transitions import input_of, propose
from spectre.engine.visits import call_node
from spectre.errors import Denied
from spectre.program.nodes import CallNode, Infer
from spectre.skills.materialization import narrowed
from spectre.store.records import StoredLoop
from spectre.values.portable import Value


class Dispatcher:
    def __init__(self, agent: Agent, stored: StoredLoop) -> None:
        self._agent, self._program, self._seal = agent, stored.program, stored.started.seal
        self._authority = narrowed(stored.definition, self._seal.get("narrowing"))
        self._limits = stored.loop.limits.within(agent.authority.limits)

    def operation(self, loop: Loop) -> Operation[..., Any]:
        return self._agent.find(call_node(self._program, loop).operation_ref)

    def propose(self, loop: Loop, item: int, now: int) -> tuple[Intent | Refused, Any]:
        node = call_node(self._program, loop)
        operation = self._agent.find(node.operation_ref)
        contract = operation.contract

        def prepare(value: Value) -> Any:
            for authority in (self._authority, self._agent.authority):
                if objection := authority.objection(contract.name, contract.side_effect):
                    raise Denied(objection, code="authority_denied")
            if fault := misuse(contract, node.kind):
                raise Denied(fault[1], code=fault[0])
            return self._argument(node, operation, value)

        return propose(self._program, loop, item, now, terms=contract.terms(node), limits=self._limits, prepare=prepare)

    def argument(self, loop: Loop, item: int) -> Any:
        """A fresh argument for a visit that already has its intent."""
        return self._argument(call_node(self._program, loop), self.operation(loop), input_of(self._program, loop, item))

    def _argument(self, node: CallNode, operation: Operation[..., Any], value: Value) -> Any:
        if not isinstance(node, Infer):
            return operation.input.load(value)
        plan = msgspec.convert(self._seal["plans"][node.prompt_ref], Plan)
        authority = self._agent.authority.narrowed_by(self._authority)
        return self._agent.inference_request(operation.name, plan, value, node.constraints, authority)
