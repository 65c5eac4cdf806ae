"""A Registry for starting Works whose operations this process has no code for."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from spectre.contracts.operations import Contract, Registry
from spectre.values.portable import Value


class Declarations(Struct, frozen=True):
    """What a Definition's publisher declared of the operations that it calls."""

    contracts: Mapping[str, Contract]
    received_schemas: Mapping[str, Value]

    @classmethod
    def of(cls, registry: Registry, operations: Iterable[str]) -> "Declarations":
        contracts = {name: registry.contracts[name] for name in sorted(operations)}
        return cls(contracts, {name: registry.received_schema(name) for name in contracts})


class WithPublished:
    """A Registry's own declarations, and for other operations those with which a Definition was published."""

    def __init__(self, own: Registry, published: Declarations) -> None:
        self._own, self._published = own, published
        self.name, self.authority, self.profiles, self.quota = own.name, own.authority, own.profiles, own.quota
        self.contracts = {**published.contracts, **own.contracts}
        self.has_reconciler, self.received = own.has_reconciler, own.received
        self.check_input, self.check_output = own.check_input, own.check_output

    def received_schema(self, operation: str) -> Value:
        if operation in self._own.contracts:
            return self._own.received_schema(operation)
        return self._published.received_schemas[operation]
