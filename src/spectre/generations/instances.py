"""What an Instance records of itself: its Activation, its Definitions' lifecycle, and its owner."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from spectre.errors import Conflict, Denied, NotFound, quote
from spectre.generations.bindings import StateBinding, refuse_if_held
from spectre.values.portable import Record, Value

Lifecycle: TypeAlias = Literal["active", "draining", "revoked", "purged"]


class BindingPointer(Record, frozen=True):
    branch_id: str
    state_generation: int
    state_schema_ref: str


class Activation(Record, frozen=True, kw_only=True):
    generation: int
    definition_ref: str
    candidate_ref: str
    agent: str
    bindings: dict[str, BindingPointer]
    """The selected branch of each Skill that has one."""
    without_state: list[str]
    fencing_token: int
    activated_at: datetime
    provenance: Value = None


class Claimant(Struct, frozen=True):
    """Who asks to write. A handle from `own()` has the token that it was given."""

    id: str
    token: int | None = None


class InstanceRecord(Struct, frozen=True, omit_defaults=True):
    id: str
    activation: Activation | None = None
    lifecycle: dict[str, Lifecycle] = {}
    owner: str | None = None
    fencing_token: int = 0
    held_until: int = 0

    @property
    def generation(self) -> int:
        return self.activation.generation if self.activation else 0

    def expect_generation(self, expected: int | None) -> None:
        if expected not in (None, self.generation):
            message = f"{quote(self.id)} is at generation {self.generation}, not {quote(expected)}"
            raise Conflict(message, code="stale_generation", details={"generation": self.generation})

    def require_activation(self) -> Activation:
        if self.activation is None:
            raise NotFound(f"{quote(self.id)} has no active Definition; publish and activate one", code="no_activation")
        return self.activation

    def require(self, definition_ref: str, *allowed: Lifecycle | None) -> None:
        """Refuse unless a Definition's lifecycle here is one of these. None stands for one never activated."""
        if (status := self.lifecycle.get(definition_ref)) not in allowed:
            message = f"the Definition {definition_ref[:12]} is {status or 'not active'} on {quote(self.id)}"
            raise Denied(message, code=f"definition_{status or 'inactive'}")


def owned(record: InstanceRecord, claimant: Claimant, now: int, hold_ms: int | None = None) -> InstanceRecord:
    """Take or prove ownership, and with `hold_ms` keep others out for so long."""
    if claimant.token is not None and (record.owner, record.fencing_token) != (claimant.id, claimant.token):
        raise Conflict(f"this handle no longer owns {quote(record.id)}; call own() again", code="ownership_lost")
    if record.owner != claimant.id:
        if record.held_until > now:
            message = f"{quote(record.id)} is held by an owner; wait, or write through the handle that own() gave"
            raise Conflict(message, code="instance_owned")
        record = replace(record, owner=claimant.id, fencing_token=record.fencing_token + 1, held_until=0)
    return record if hold_ms is None else replace(record, held_until=now + hold_ms)


def released(record: InstanceRecord, claimant: Claimant) -> InstanceRecord:
    return replace(record, owner=None, held_until=0) if record.owner == claimant.id else record


def revoked(record: InstanceRecord, definition_ref: str) -> InstanceRecord:
    record.require(definition_ref, None, "active", "draining", "revoked")
    return replace(record, lifecycle=record.lifecycle | {definition_ref: "revoked"})


def purged(
    record: InstanceRecord, definition_ref: str, bindings: Iterable[StateBinding], loops: list[str]
) -> InstanceRecord:
    name = f"the Definition {definition_ref[:12]}"
    if record.activation and record.activation.definition_ref == definition_ref:
        raise Conflict(
            f"{name} is held by the present Activation", code="definition_held", details={"activation": True}
        )
    branches = [
        each.branch_id for each in bindings if each.definition_ref == definition_ref and each.retention != "purged"
    ]
    refuse_if_held(name, "definition_held", branches=branches, loops=loops)
    return replace(record, lifecycle=record.lifecycle | {definition_ref: "purged"})


def require_writable(record: InstanceRecord, binding: StateBinding) -> None:
    """Only the selected branch of the active Definition takes a write."""
    if record.lifecycle.get(binding.definition_ref) == "revoked":
        record.require(binding.definition_ref)
    if binding.status != "active":
        message = f"the branch {quote(binding.branch_id)} of {quote(binding.skill_id)} is no longer the active one"
        raise Denied(message, code="definition_superseded")
