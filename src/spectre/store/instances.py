"""An Instance's record, its branches of Skill state, and its events."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from spectre.contracts.rates import Quota
from spectre.errors import Invalid
from spectre.generations.bindings import StateBinding
from spectre.generations.instances import Activation, InstanceRecord
from spectre.skills.handoffs import FlowEvent
from spectre.store.damage import Corrupt, corrupt, reading
from spectre.store.database import Transaction
from spectre.values.moments import moment
from spectre.values.portable import Value, decoder, encode

_record = msgspec.json.Decoder(InstanceRecord).decode
_binding = decoder(StateBinding)
_event = msgspec.json.Decoder(FlowEvent).decode


def find(tx: Transaction, instance: str, lock: Literal["", "FOR SHARE", "FOR UPDATE"] = "") -> InstanceRecord | None:
    row = tx.row(f"SELECT body FROM spectre.instances WHERE id = ? {lock}", instance)
    return _read_record(instance, row[0]) if row else None


def _read_record(instance: str, body: bytes) -> InstanceRecord:
    with reading("the record of the Instance", instance):
        return _record(body)


def read(tx: Transaction, instance: str) -> InstanceRecord:
    return find(tx, instance) or InstanceRecord(instance)


def quota(tx: Transaction, instance: str, default: Quota) -> Quota:
    """The one in force."""
    try:
        return read(tx, instance).quota or default
    except Corrupt:  # that is reported wherever the record is needed, and must not stop a worker's claims
        return default


def lock(tx: Transaction, instance: str, lock: Literal["FOR SHARE", "FOR UPDATE"] = "FOR UPDATE") -> InstanceRecord:
    """Lock an Instance's row, making it first if it is new."""
    while (record := find(tx, instance, lock)) is None:
        create(tx, InstanceRecord(instance))
    return record


def create(tx: Transaction, record: InstanceRecord) -> bool:
    query = "INSERT INTO spectre.instances VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING id"
    return bool(tx.rows(query, record.id, encode(record)))


def save(tx: Transaction, record: InstanceRecord) -> None:
    tx.rows("UPDATE spectre.instances SET body = ? WHERE id = ?", encode(record), record.id)


def page(tx: Transaction, after: str, limit: int) -> list[str]:
    return [id for (id,) in tx.rows("SELECT id FROM spectre.instances WHERE id > ? ORDER BY id LIMIT ?", after, limit)]


def activations(tx: Transaction, instance: str, before: int = 2**53, limit: int = 2**53) -> list[Activation]:
    """Newest first."""
    query = (
        "SELECT body FROM spectre.activations WHERE instance = ? AND generation < ? ORDER BY generation DESC LIMIT ?"
    )
    rows = tx.rows(query, instance, before, limit)
    with reading("an Activation of the Instance", instance):
        return [msgspec.json.decode(body, type=Activation) for (body,) in rows]


def save_activation(tx: Transaction, instance: str, activation: Activation) -> None:
    tx.rows("INSERT INTO spectre.activations VALUES (?, ?, ?)", instance, activation.generation, encode(activation))


def bindings(tx: Transaction, instance: str, **equal: str) -> list[StateBinding]:
    """An Instance's branches, oldest first within each Skill; `equal` narrows them by column."""
    conditions = "".join(f" AND {column} = ?" for column in equal)
    query = f"""SELECT skill_id, body FROM spectre.skill_states
                WHERE instance = ?{conditions} ORDER BY skill_id, generation"""
    return [_read_binding(skill_id, body) for skill_id, body in tx.rows(query, instance, *equal.values())]


def _read_binding(skill_id: str, body: bytes) -> StateBinding:
    with reading("the state of the Skill", skill_id):
        binding: StateBinding = _binding(body)
    return binding.verified()


def pinned_branch(tx: Transaction, instance: str, skill_id: str, branch_id: str) -> StateBinding:
    """The branch that a loop reads and writes. Raises `Corrupt` if it is missing or altered."""
    try:
        found = bindings(tx, instance, skill_id=skill_id, branch_id=branch_id)
    except Invalid as error:
        raise corrupt("the state of the Skill", skill_id, error) from None
    if not found:
        raise corrupt("the state of the Skill", skill_id, "its branch is missing")
    return found[0]


def save_bindings(tx: Transaction, instance: str, changed: Iterable[StateBinding]) -> None:
    """In order, since the table allows no moment at which a Skill has two active branches."""
    for binding in changed:
        tx.rows(
            """INSERT INTO spectre.skill_states VALUES (?, ?, ?, ?, ?, ?)
               ON CONFLICT (instance, skill_id, branch_id)
               DO UPDATE SET status = excluded.status, body = excluded.body""",
            *(instance, binding.skill_id, binding.branch_id, binding.state_generation, binding.status, encode(binding)),
        )


def events(tx: Transaction, instance: str, after: int = 0, limit: int = 2**53) -> list[FlowEvent]:
    return _events(tx, "sequence > ? ORDER BY sequence LIMIT ?", instance, after, limit)


def event_of(tx: Transaction, instance: str, digest: str) -> FlowEvent | None:
    return next(iter(_events(tx, "digest = ?", instance, digest)), None)


def append_event(tx: Transaction, instance: str, handoff: dict[str, Value]) -> FlowEvent:
    """The Instance must be locked, so that a reader who has seen one event has seen all before it."""
    ((last,),) = tx.rows("SELECT MAX(sequence) FROM spectre.events WHERE instance = ?", instance)
    event = FlowEvent((last or 0) + 1, moment(tx.now), handoff)
    save_event(tx, instance, event)
    return event


def save_event(tx: Transaction, instance: str, event: FlowEvent) -> None:
    row = (instance, event.sequence, event.handoff["digest"], encode(event))
    tx.rows("INSERT INTO spectre.events VALUES (?, ?, ?, ?)", *row)


def _events(tx: Transaction, condition: str, instance: str, *parameters: object) -> list[FlowEvent]:
    rows = tx.rows(f"SELECT body FROM spectre.events WHERE instance = ? AND {condition}", instance, *parameters)
    with reading("an event of the Instance", instance):
        return [_event(body) for (body,) in rows]
