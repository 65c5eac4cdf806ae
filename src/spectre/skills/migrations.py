"""State migrations that a Program declares. Preparing and committing one never runs its operation."""

import msgspec
from msgspec.structs import asdict

from spectre.analysis.bindings import misuse
from spectre.analysis.declared import without_marks
from spectre.contracts.operations import Contract, Registry
from spectre.errors import Denied, Invalid, NotFound, quote
from spectre.program.program import Program
from spectre.values.canonical import digest, sealed
from spectre.values.cost import cost_to_data
from spectre.values.portable import Record, Value, copy, decode, measure


class OperationRequest(Record, frozen=True):
    """One call of a registered operation, for `agent.execute`."""

    operation_ref: str
    input: Value
    lineage: dict[str, Value]

    @property
    def digest(self) -> str:
        return digest(asdict(self))


class OperationResult(Record, frozen=True):
    request_digest: str
    value: Value
    receipt: Value = None


class MigratedState(Record, frozen=True):
    state: Value
    receipt: dict[str, Value]


class Migration(Record, frozen=True):
    program: Program
    request: OperationRequest

    @classmethod
    def prepare(
        cls,
        program: Program,
        from_version: int | str,
        state: Value,
        agent: Registry,
        *,
        to_version: int | str | None = None,
    ) -> "Migration":
        """The request that migrates `state` to `to_version`, by default the Program's own."""
        wanted = (str(from_version), str(program.version if to_version is None else to_version))
        declared = {(str(known.source), str(known.target)): known for known in program.migrations}
        if wanted not in declared:
            known = ", ".join(f"{source} to {target}" for source, target in declared) or "none"
            message = f"{quote(program.id)} has no migration from {wanted[0]} to {wanted[1]}; it has {known}"
            raise NotFound(message, code="unknown_migration")
        migration = declared[wanted]
        contract = pure_contract(migration.operation_ref, agent)
        measure(state, "state")
        agent.check_input(contract.name, state)
        lineage = {
            "program_digest": program.digest,
            "from": migration.source,
            "to": migration.target,
            "contract_digest": _contract_digest(contract),
            "input_digest": digest(state),
        }
        return cls(program, OperationRequest(contract.name, copy(state), lineage))

    def commit(self, result: OperationResult, agent: Registry) -> MigratedState:
        """Check everything again, against the Agent as it is now, and give the new state with its receipt."""
        if not isinstance(result, OperationResult):
            raise Invalid.at("result", "wrong_type", "must be what agent.execute returned")
        request, lineage = self.request, self.request.lineage
        source, target = lineage.get("from", ""), lineage.get("to")
        prepared_now = Migration.prepare(self.program, source, request.input, agent, to_version=target)
        if prepared_now.request.digest != request.digest:
            raise Invalid.at(
                "request", "migration_drift", "its Program, input or contract changed since it was prepared"
            )
        if result.request_digest != request.digest:
            raise Invalid.at("result", "migration_drift", "is the result of another request")
        state = agent.check_output(request.operation_ref, result.value)
        if str(target) == str(self.program.version):
            self.program.state.check(state, "state")
        evidence = {
            "operation_ref": request.operation_ref,
            "request_digest": request.digest,
            "output_digest": digest(state),
            "operation_receipt_digest": _receipt_digest(result.receipt),
        }
        return MigratedState(state, sealed(lineage | evidence))

    def to_data(self) -> dict[str, Value]:
        return {"program": self.program.to_data(), "request": self.request.to_data()}


def pure_contract(name: str, agent: Registry) -> Contract:
    if (contract := agent.contracts.get(name)) is None:
        raise Invalid.at("migrations", "unknown_operation", f"the Agent has no operation {quote(name)}")
    if objection := agent.authority.objection(name, contract.side_effect):
        raise Denied(objection, code="authority_denied")
    if fault := misuse(contract, "migration"):
        raise Invalid.at("migrations", *fault)
    return contract


def _receipt_digest(receipt: object) -> str:
    """A receipt may be a dataclass or hold tuples, sets and times, so it is first written as JSON in a fixed order."""
    try:
        return digest(decode(msgspec.json.encode(receipt, order="deterministic")))
    except (TypeError, ValueError, msgspec.MsgspecError, RecursionError):
        raise Invalid.at("result.receipt", "not_portable", "cannot be written as JSON") from None


def _contract_digest(contract: Contract) -> str:
    return digest(
        [
            contract.name,
            contract.side_effect,
            cost_to_data(contract.cost),
            contract.input_schema,
            without_marks(contract.output_schema),
        ]
    )
