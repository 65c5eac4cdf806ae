"""Telling an input that is wrong from one that was meant for another version of its operation."""

import asyncio
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from spectre.agent.agent import Agent
from spectre.agent.operation import Operation
from spectre.contracts.operations import Registry
from spectre.contracts.published import WithPublished
from spectre.skills.definitions import Definition
from spectre.store import input_types
from spectre.store.store import Store
from spectre.values.portable import Value, decode, encode
from spectre.values.types import Type


class Starter(NamedTuple):
    """The declarations by which a loop is started."""

    registry: Registry
    input_types: str


class InputTypes:
    """This process's input schemas. The store has them before any loop or Definition refers to them."""

    def __init__(self, store: Store) -> None:
        self._store, self._saving = store, asyncio.Lock()
        self._operations = -1
        self.digest = ""
        self.since = 0
        """When the Runtime was opened."""

    async def save(self, agent: Agent) -> str:
        if self._operations != len(agent.contracts) or self._saving.locked():  # starts stay in their order
            async with self._saving:
                if self._operations != (operations := len(agent.contracts)):
                    body = encode({name: each.input_schema for name, each in sorted(agent.contracts.items())})
                    digest = sha256(body).hexdigest()[:16]
                    await self._store.write(lambda tx: input_types.save(tx, digest, self.since, body))
                    self._operations, self.digest = operations, digest
        return self.digest

    async def starter(self, agent: Agent, definition: Definition) -> Starter:
        """A process that lacks some of a Definition's operations goes by what its publisher declared of them."""
        digest = await self.save(agent)
        if not (definition.shortcut or definition.operations <= agent.contracts.keys()) and (
            publisher := await self._store.read(lambda tx: input_types.publisher(tx, definition.ref))
        ):
            return Starter(WithPublished(agent, publisher[1]), publisher[0])
        return Starter(agent, digest)


def fits_only_another(operation: Operation[..., Any], others: Sequence[bytes], value: Value) -> bool:
    """Whether the operation's schema refuses the value, and one of the `others` has a schema for it that does not."""
    own, accepts = operation.contract.input_schema, _accepts_metered if operation.input.is_foreign else _accepts
    schemas = [schema for body in others if (schema := _schema_in(body, operation.name)) != own]
    return any(accepts(schema, value) for schema in schemas) and not accepts(own, value)


def _schema_in(body: bytes, operation: str) -> Value:
    try:
        return decode(body)[operation]
    except (msgspec.DecodeError, ValueError, LookupError, TypeError):
        return False  # the schema that accepts nothing


def _accepts(schema: Value, value: Value) -> bool:
    import jsonschema_rs

    try:
        return jsonschema_rs.Draft202012Validator(schema, validate_formats=True, offline=True).is_valid(value)
    except ValueError:
        return False


def _accepts_metered(schema: Value, value: Value) -> bool:
    return Type(schema).accepts(value)
